package supervisor

import (
	"path/filepath"
	"syscall"
	"time"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/logfile"
	"github.com/proa-project/proa/internal/runtime/record"
)

// protocolVersion must change with any change in the meaning of a request or
// reply, because a supervisor outlives the Proa that started it.
const protocolVersion = 1

// A connection carries one request in JSON and one reply; a watch then goes on
// with a reply for each exit.
type request struct {
	Version int                 `json:"version"`
	Op      operation           `json:"op"`
	ID      runtime.ContainerID `json:"id,omitempty"`

	Runc   string           `json:"runc,omitempty"`   // for opStart
	Cgroup cgroup.Group     `json:"cgroup,omitempty"` // for opStart
	Signal syscall.Signal   `json:"signal,omitempty"` // for opSignal
	Past   logfile.Position `json:"past,omitzero"`    // for opAwait
}

type operation string

const (
	opStart  operation = "start"
	opSignal operation = "signal"
	opAwait  operation = "await"
	opWatch  operation = "watch"
	opRetire operation = "retire"
)

type reply struct {
	Error string              `json:"error,omitempty"`
	ID    runtime.ContainerID `json:"id,omitempty"`
	State State               `json:"state,omitzero"`
	// Running says whether the container still runs; for opRetire, whether any does.
	Running bool `json:"running,omitempty"`
}

// State is the supervisor's record of a container. It is written when the
// container has started or failed to, and again when its exit is complete:
// no process is left and all output is in the log.
type State struct {
	Process processID     `json:"process"`
	Cgroup  cgroup.Group  `json:"cgroup"`
	Started time.Time     `json:"started"`
	Exit    *runtime.Exit `json:"exit,omitempty"`
}

// BundlesDir is the subfolder of the runtime's folder that holds a Bundle for each container.
const BundlesDir = "containers"

// Bundle is a container's folder: an OCI bundle, plus the supervisor's files.
type Bundle string

// BundleOf returns a container's folder, given the runtime's.
func BundleOf(dir string, id runtime.ContainerID) Bundle {
	return Bundle(filepath.Join(dir, BundlesDir, string(id)))
}

// Path returns the path of a file in the bundle.
func (b Bundle) Path(name string) string { return filepath.Join(string(b), name) }

// State reads the container's state. There is none if it never started.
func (b Bundle) State() (State, error) { return record.Read[State](b.Path("state.json")) }

func (b Bundle) setState(state State) error { return record.Write(b.Path("state.json"), state) }
