package lifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// statusDelay is how long a status may wait for work that will change it again.
// A pod that starts within it costs a single write.
const statusDelay = time.Second

// report tracks the writing of status.
type report struct {
	since time.Time // when status began to differ from the API's; zero while it does not

	// sent is the last status written, if the API stored it in another form,
	// and version is the resource version that it got.
	sent    *corev1.PodStatus
	version string
}

// publish writes the status if the API's differs from it.
func (m *Machine) publish() {
	if m.ending != nil && m.ending.gone || m.flying(Task{Kind: WriteStatus}) {
		return
	}
	r := &m.report
	waits := func() bool { return m.anyFlying(Kind.transient) && !m.reached(r.since.Add(statusDelay)) }
	if !r.since.IsZero() && waits() {
		return
	}
	status := m.Status()
	if equality.Semantic.DeepEqual(&status, &m.pod.Status) ||
		r.sent != nil && r.version == m.pod.ResourceVersion && equality.Semantic.DeepEqual(&status, r.sent) {
		r.since = time.Time{}
		return
	}
	if r.since.IsZero() {
		r.since = m.now
	}
	if waits() {
		return
	}
	pod := *m.pod
	pod.Status = status
	m.start(Action{Task: Task{Kind: WriteStatus}, Pod: &pod})
}

func (m *Machine) statusWritten(sent *corev1.Pod, result Result) {
	if result.Err != nil {
		// With a newer pod at hand, a conflict need not wait.
		if sent.ResourceVersion == m.pod.ResourceVersion {
			m.settle(Task{Kind: WriteStatus}, result.Err, quickBackoff)
		}
		return
	}
	m.settle(Task{Kind: WriteStatus}, nil, quickBackoff)
	m.report = report{}
	if !equality.Semantic.DeepEqual(&sent.Status, &result.Pod.Status) {
		m.report = report{sent: &sent.Status, version: result.Pod.ResourceVersion}
	}
	if version := result.Pod.ResourceVersion; version == "" || version != m.pod.ResourceVersion {
		m.SetPod(result.Pod)
	}
}
