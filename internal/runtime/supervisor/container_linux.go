package supervisor

import (
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
)

// startTimeout bounds runc, which an image can hang, say with a FIFO for /etc/passwd.
const startTimeout = 2 * time.Minute

// Exit codes, as a shell or Kubernetes reports them.
const (
	codeStartError = 128
	codeSignaled   = 128 // plus the signal's number
	codeUnknown    = codeSignaled + int32(unix.SIGKILL)
)

// container is a container that ran when last seen.
type container struct {
	bundle  Bundle
	state   State
	process process
	output  *output
	// wait blocks until the process ends.
	wait  func() (status unix.WaitStatus, known bool)
	ended chan struct{} // closed once the exit is recorded
}

// startContainer runs a bundle and records its state. If the process cannot
// start, that state has an Exit and there is no container.
func startContainer(children *reaper, bundle Bundle, runc string, group cgroup.Group) (*container, State, error) {
	defer children.expect()()
	ends, err := makeFIFOs(bundle)
	if err != nil {
		return nil, State{}, err
	}
	defer closeAll(ends)
	// Opened first, or the output of a short command would vanish with its FIFO.
	out, err := openOutput(bundle)
	if err != nil {
		return nil, State{}, err
	}

	pid, err := runDetached(children, bundle, runc, ends)
	state := State{Cgroup: group, Started: time.Now()}
	if err != nil {
		out.close()
		destroy(group)
		state.Exit = &runtime.Exit{Code: codeStartError, Reason: runtime.ReasonStartError, Message: err.Error(), Finished: state.Started}
		return nil, state, bundle.setState(state)
	}

	status := children.claim(pid)
	state.Process = identify(pid)
	handle, err := openProcess(state.Process)
	if err == nil {
		err = bundle.setState(state)
	}
	if err != nil {
		handle.close()
		out.close()
		destroy(group)
		return nil, State{}, err
	}
	wait := func() (unix.WaitStatus, bool) { return <-status, true }
	return &container{bundle: bundle, state: state, process: handle, output: out, wait: wait, ended: make(chan struct{})}, state, nil
}

// runDetached returns the PID of the container, which by then is our child.
func runDetached(children *reaper, bundle Bundle, program string, output []*os.File) (int, error) {
	runc := Runc{Bundle: bundle, Prefix: bundle.Path("run")}
	args := append([]string{program}, runc.Args("run", "--detach", "--bundle", string(bundle))...)
	child, err := os.StartProcess(program, args, &os.ProcAttr{
		Env:   []string{}, // runc acts on systemd's variables
		Files: append([]*os.File{os.Stdin}, output...),
		// A start that no supervisor will record must not go on.
		Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = child.Release() }()

	select {
	case status := <-children.claim(child.Pid):
		if code := exitCode(status); code != 0 {
			return 0, runc.Failure(fmt.Errorf("runc exited with code %d", code))
		}
		return runc.PID()
	case <-time.After(startTimeout):
		_ = child.Kill() // fails only if it has just ended
		return 0, fmt.Errorf("runc did not finish within %s", startTimeout)
	}
}

// adoptContainer takes over from an earlier supervisor. The process may be gone.
func adoptContainer(bundle Bundle, state State) (*container, error) {
	handle, err := openProcess(state.Process)
	if err != nil {
		return nil, err
	}
	out, err := openOutput(bundle)
	if err != nil {
		handle.close()
		return nil, err
	}
	return &container{bundle: bundle, state: state, process: handle, output: out, wait: handle.waitAdopted, ended: make(chan struct{})}, nil
}

// supervise logs the container's output until it ends, cleans up after it, and
// records and returns its final state.
func (c *container) supervise() State {
	defer close(c.ended)
	c.output.start()
	status, known := c.wait()
	c.process.close()

	oomKills, _ := c.state.Cgroup.OOMKills()
	exit := runtime.Exit{Code: exitCode(status), Reason: runtime.ReasonError, Finished: time.Now()}
	switch {
	case known && exit.Code == 0:
		exit.Reason = runtime.ReasonCompleted
	case oomKills > 0:
		exit.Reason = runtime.ReasonOOMKilled
	case !known:
		exit.Reason, exit.Message = runtime.ReasonUnknown, "The container ended while it had no supervisor, or the machine restarted"
	}
	if !known {
		exit.Code = codeUnknown
	}
	destroy(c.state.Cgroup) // in the host's PID namespace, processes outlive the first
	c.output.close()

	final := c.state
	final.Exit = &exit
	if err := c.bundle.setState(final); err != nil {
		slog.Error("Cannot record a container's exit", "error", err)
	}
	return final
}

// destroy only logs a failure: the runtime tries again when it stops the pod.
func destroy(group cgroup.Group) {
	if err := group.Destroy(); err != nil {
		slog.Error("Cannot remove a container's cgroup", "error", err)
	}
}

func exitCode(status unix.WaitStatus) int32 {
	if status.Signaled() {
		return codeSignaled + int32(status.Signal())
	}
	return int32(status.ExitStatus())
}
