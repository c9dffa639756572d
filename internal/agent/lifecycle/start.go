package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/runtime"
)

// Reasons for which a container waits, as pod status spells them.
const (
	reasonCreating     = "ContainerCreating"
	reasonInitializing = "PodInitializing"
	reasonCrashLoop    = "CrashLoopBackOff"
	reasonPullError    = "ErrImagePull"
	reasonPullBackOff  = "ImagePullBackOff"
	reasonNeverPull    = "ErrImageNeverPull"
	reasonConfigError  = "CreateContainerConfigError"
	reasonCreateError  = "CreateContainerError"
)

// pullErrorShown is how long status shows ErrImagePull before ImagePullBackOff.
const pullErrorShown = 3 * time.Second

// imageState tracks the image for a container's next attempt.
type imageState struct {
	found      *runtime.Image
	missing    bool // the runtime has just said that it lacks the image
	pullFailed time.Time
}

// startContainers starts what is due. Images are fetched side by side, but
// containers start in the order of the spec: users rely on a postStart hook to
// hold back the containers after it.
func (m *Machine) startContainers() {
	initialized := m.initialized()
	mayStart := m.observed.Ready && m.volumes.ready
	for _, c := range m.containers {
		if m.due(c) && m.resolveImage(c) && mayStart {
			m.startContainer(c)
		}
		if !initialized && !c.initialized() {
			return
		}
		if slices.ContainsFunc([]Kind{FindImage, PullImage, StartContainer, PostStart}, func(k Kind) bool { return m.flying(c.task(k)) }) {
			mayStart = false
		}
	}
}

// initialized reports whether the pod's main containers may run in this sandbox.
func (m *Machine) initialized() bool {
	all := true
	for _, c := range m.containers {
		switch {
		case c.role != roleMain:
			all = all && c.initialized()
		case c.current != nil && !c.current.outdated:
			return true // a sidecar that restarts does not undo it
		}
	}
	return all
}

// due reports whether a container should get another attempt now.
func (m *Machine) due(c *container) bool {
	last := c.current
	switch {
	case last == nil:
		return true
	case last.Exit == nil || !last.messageRead || !c.restarts(m.pod):
		return false
	case last.outdated || last.Hash != hash(c.spec):
		return true
	}
	delay := slowBackoff.after(last.crashesInARow())
	if m.reached(last.Exit.Finished.Add(delay)) {
		return true
	}
	if !last.backingOff {
		last.backingOff = true
		pod := fmt.Sprintf("%s_%s(%s)", m.pod.Name, m.pod.Namespace, m.pod.UID)
		c.wait(reasonCrashLoop, fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, c.spec.Name, pod))
		m.warn(c, "BackOff", "Back-off restarting failed container %s in pod %s", c.spec.Name, pod)
	}
	return false
}

// resolveImage works towards the container's image and reports whether it is there.
func (m *Machine) resolveImage(c *container) bool {
	switch {
	case c.image.found != nil:
		return true
	case m.flying(c.task(PullImage)):
	case !m.reached(m.retries[c.task(PullImage)].at):
		if c.waiting != nil && c.waiting.Reason == reasonPullError && m.reached(c.image.pullFailed.Add(pullErrorShown)) {
			text := fmt.Sprintf("Back-off pulling image %q", c.spec.Image)
			c.wait(reasonPullBackOff, text+": "+reasonPullError+": "+c.waiting.Message)
			m.inform(c, "BackOff", "%s", text)
			m.warn(c, "Failed", "Error: %s", reasonPullBackOff)
		}
	case c.image.missing || c.spec.ImagePullPolicy == corev1.PullAlways:
		m.start(c.action(PullImage, 0))
		m.inform(c, "Pulling", "Pulling image %q", c.spec.Image)
	default:
		m.start(c.action(FindImage, 0))
	}
	return false
}

func (m *Machine) imageFound(c *container, result Result) {
	err := result.Err
	switch {
	case err == nil:
		c.image.found = &result.Image
		delete(m.retries, c.task(PullImage))
		m.inform(c, "Pulled", "Container image %q already present on machine and can be accessed by the pod", c.spec.Image)
	case !errors.Is(err, runtime.ErrNotFound):
		c.wait("ImageInspectError", fmt.Sprintf("Failed to inspect image %q: %v", c.spec.Image, err))
		m.warn(c, "InspectFailed", "%s", c.waiting.Message)
	case c.spec.ImagePullPolicy == corev1.PullNever:
		c.wait(reasonNeverPull, fmt.Sprintf("Container image %q is not present with pull policy of Never", c.spec.Image))
		m.warn(c, reasonNeverPull, "%s", c.waiting.Message)
	default:
		c.image.missing, err = true, nil
	}
	m.settle(c.task(FindImage), err, quickBackoff)
}

func (m *Machine) imagePulled(c *container, result Result, took time.Duration) {
	m.settle(c.task(PullImage), result.Err, slowBackoff)
	if result.Err != nil {
		c.image = imageState{pullFailed: m.now} // look again first: it may be imported meanwhile
		c.wait(reasonPullError, result.Err.Error())
		m.warn(c, "Failed", "Failed to pull image %q: %v", c.spec.Image, result.Err)
		m.warn(c, "Failed", "Error: %s", reasonPullError)
		return
	}
	c.image.found = &result.Image
	m.inform(c, "Pulled", "Successfully pulled image %q in %s. Image size: %d bytes.",
		c.spec.Image, took.Round(time.Millisecond), result.Image.Size)
}

// forgetImage drops all work towards a container's image.
func (m *Machine) forgetImage(c *container) {
	c.image, c.waiting = imageState{}, nil
	m.cancel(c.task(FindImage))
	m.cancel(c.task(PullImage))
}

func (m *Machine) startContainer(c *container) {
	next := runtime.Container{Name: c.spec.Name, Hash: hash(c.spec), Image: *c.image.found}
	if c.current != nil {
		next.Attempt = c.current.Attempt + 1
	}
	m.start(Action{Task: c.task(StartContainer), Container: c.spec, Attempt: next})
}

func (m *Machine) containerStarted(c *container, number int32, err error) {
	if c.current != nil && c.current.Attempt == number {
		// Even a failure is on record as an exit, and the restart policy takes over.
		m.settle(c.task(StartContainer), nil, quickBackoff)
		m.inform(c, "Created", "Container created")
		if err != nil {
			m.warn(c, "Failed", "Error: %v", err)
			return
		}
		m.inform(c, "Started", "Container started")
		return
	}

	if err == nil {
		err = errors.New("the runtime has no record of the container that it started")
	}
	reason := reasonCreateError
	if _, ok := errors.AsType[ConfigError](err); ok {
		reason = reasonConfigError
	} else if errors.Is(err, runtime.ErrNotFound) {
		c.image = imageState{}
	}
	c.wait(reason, err.Error())
	m.retryOn(c.task(StartContainer), err, "Failed", "Error")
}

func (c *container) wait(reason, message string) {
	c.waiting = &corev1.ContainerStateWaiting{Reason: reason, Message: message}
}
