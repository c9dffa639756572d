package builtin

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/logfile"
	"github.com/proa-project/proa/internal/runtime/record"
	"github.com/proa-project/proa/internal/runtime/supervisor"
	"github.com/proa-project/proa/internal/safefs"
)

const (
	containerFile = "container.json"
	specFile      = "config.json"
)

// containerRecord is what the runtime knows of a container before it starts.
type containerRecord struct {
	Pod        types.UID      `json:"pod"`
	Name       string         `json:"name"`
	Attempt    int32          `json:"attempt"`
	Hash       string         `json:"hash"`
	Image      runtime.Image  `json:"image"`
	StopSignal syscall.Signal `json:"stopSignal"`
}

type container struct {
	id runtime.ContainerID
	containerRecord
	state  supervisor.State // zero while it starts; guarded by Runtime.mu
	exited chan struct{}    // closed once state has an Exit
}

func newContainer(id runtime.ContainerID, saved containerRecord) *container {
	return &container{id: id, containerRecord: saved, exited: make(chan struct{})}
}

func newContainerID() runtime.ContainerID {
	var id [32]byte
	rand.Read(id[:])
	return runtime.ContainerID(hex.EncodeToString(id[:]))
}

func (c *container) started() bool { return !c.state.Started.IsZero() }

func (c *container) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

func (c *container) observed() runtime.Container {
	observed := runtime.Container{ID: c.id, Name: c.Name, Attempt: c.Attempt, Hash: c.Hash, Image: c.Image, Started: c.state.Started}
	if c.state.Exit != nil {
		observed.Exit = new(*c.state.Exit)
	}
	return observed
}

func (r *Runtime) cgroupOf(c *container) cgroup.Group { return r.podCgroup(c.Pod).Child(string(c.id)) }

func (r *Runtime) container(id runtime.ContainerID) (*container, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.containers[id]; c != nil && c.started() {
		return c, nil
	}
	return nil, fmt.Errorf("container %s: %w", id, runtime.ErrNotFound)
}

func (r *Runtime) containersOf(uid types.UID) []*container {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []*container
	for _, c := range r.containers {
		if c.Pod == uid {
			found = append(found, c)
		}
	}
	return found
}

func (r *Runtime) StartContainer(ctx context.Context, uid types.UID, config runtime.ContainerConfig) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	box, _ := r.sandbox(uid)
	if !box.Ready {
		return fmt.Errorf("ready sandbox of pod %s: %w", uid, runtime.ErrNotFound)
	}
	c := newContainer(newContainerID(), containerRecord{
		Pod: uid, Name: config.Name, Attempt: config.Attempt, Hash: config.Hash, Image: config.Image,
	})
	if err := r.prepare(c, box.Config, config); err != nil {
		return errors.Join(err, r.eraseBundle(c.id))
	}

	// Listed before it starts, because its exit may be heard of first.
	r.mu.Lock()
	r.containers[c.id] = c
	r.mu.Unlock()
	bundle := r.bundle(c.id)
	state, err := r.supervisor.Start(c.id, r.host.runc, r.cgroupOf(c))
	if err != nil {
		var unrecorded error
		if state, unrecorded = bundle.State(); unrecorded != nil {
			return errors.Join(err, r.discard(c))
		}
	}
	r.observe(c.id, state)

	// The container has its own mount now. Ours would slow every later start,
	// which copies the host's mount table.
	if err := safefs.Unmount(bundle.Path(rootfsDir)); err != nil {
		r.log.Warn("Cannot unmount a started container's root", "error", err)
	}
	if state.Exit != nil && state.Exit.Reason == runtime.ReasonStartError {
		return errors.New(state.Exit.Message)
	}
	return nil
}

// prepare makes a container's bundle.
func (r *Runtime) prepare(c *container, pod runtime.SandboxConfig, config runtime.ContainerConfig) error {
	contents, err := r.images.Contents(config.Image.ID)
	if err != nil {
		return err
	}
	if c.StopSignal, err = parseStopSignal(contents.Config.StopSignal); err != nil {
		return err
	}
	bundle := r.bundle(c.id)
	if err := os.Mkdir(string(bundle), 0o700); err != nil {
		return err
	}
	if err := mountRootfs(bundle, contents.Layers); err != nil {
		return err
	}
	spec, err := blueprint{
		host: r.host, pod: pod, container: config, image: contents.Config,
		podDir: r.podDir(pod.UID), rootfs: bundle.Path(rootfsDir), cgroup: r.cgroupOf(c),
	}.spec()
	if err != nil {
		return err
	}
	if err := record.Write(bundle.Path(specFile), spec); err != nil {
		return err
	}
	return record.Write(bundle.Path(containerFile), c.containerRecord)
}

// parseStopSignal reads an image's STOPSIGNAL: a number, or a name with or without SIG.
func parseStopSignal(text string) (syscall.Signal, error) {
	const realtimeMin, realtimeMax = 34, 64 // as the C library numbers them
	if text == "" {
		return unix.SIGTERM, nil
	}
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal := unix.SignalNum("SIG" + name); signal != 0 {
		return signal, nil
	}
	base := 0
	if offset, ok := strings.CutPrefix(name, "RTMIN"); ok {
		base, name = realtimeMin, offset
	} else if offset, ok := strings.CutPrefix(name, "RTMAX"); ok {
		base, name = realtimeMax, offset
	}
	n, err := strconv.Atoi(name)
	if err != nil && name != "" || base+n < 1 || base+n > realtimeMax {
		return 0, fmt.Errorf("the image's stop signal %q is unknown", text)
	}
	return syscall.Signal(base + n), nil
}

func (r *Runtime) StopContainer(ctx context.Context, id runtime.ContainerID, grace time.Duration) error {
	c, err := r.container(id)
	if err != nil || c.hasExited() {
		return nil
	}
	if grace > 0 {
		if err := r.supervisor.Signal(ctx, id, c.StopSignal); err != nil {
			return err
		}
		select {
		case <-c.exited:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(grace):
		}
	}
	if err := r.supervisor.Signal(ctx, id, unix.SIGKILL); err != nil {
		return err
	}
	select {
	case <-c.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Runtime) RemoveContainer(_ context.Context, id runtime.ContainerID) error {
	c, err := r.container(id)
	if err != nil {
		return nil
	}
	if !c.hasExited() {
		return fmt.Errorf("container %s is still running", id)
	}
	return r.discard(c)
}

// discard deletes a container, however far it got.
func (r *Runtime) discard(c *container) error {
	if err := r.cgroupOf(c).Destroy(); err != nil {
		return err
	}
	if err := r.eraseBundle(c.id); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.containers, c.id)
	return nil
}

func (r *Runtime) eraseBundle(id runtime.ContainerID) error {
	bundle := r.bundle(id)
	if err := safefs.Unmount(bundle.Path(rootfsDir)); err != nil {
		return err
	}
	err := safefs.RemoveAll(string(bundle))
	if errors.Is(err, safefs.ErrMountPoint) { // runc, when killed, can leave a mount of its own
		return erase(string(bundle))
	}
	return err
}

func (r *Runtime) Logs(ctx context.Context, id runtime.ContainerID, options runtime.LogOptions, w io.Writer) error {
	c, err := r.container(id)
	if err != nil {
		return err
	}
	options.Follow = options.Follow && !c.hasExited()
	return logfile.Copy(ctx, w, string(r.bundle(id)), options, func(ctx context.Context, past logfile.Position) (bool, error) {
		return r.supervisor.Await(ctx, id, past)
	})
}
