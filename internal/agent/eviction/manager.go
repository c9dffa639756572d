// Package eviction keeps a node from running out of memory, disk and process
// IDs: it reports pressure, deletes unused containers and images, and ends pods.
package eviction

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/agent/stats"
	"github.com/proa-project/proa/internal/runtime"
)

const (
	checkInterval = 10 * time.Second
	imageInterval = time.Minute
	// cleanupTime is how long past its grace period an evicted pod is waited for.
	cleanupTime = 30 * time.Second
)

// Meter measures the node, as *stats.Meter does.
type Meter interface {
	Node() (stats.Node, error)
	PodDisk(context.Context, *corev1.Pod) (stats.PodDisk, error)
}

// Config configures a Manager. Every field but Static is required.
type Config struct {
	Policy  Policy
	Runtime runtime.Runtime
	Meter   Meter
	// Pods returns the node's pods as the API shows them, the finished ones too.
	Pods func() []*corev1.Pod
	// Static reports whether a pod comes from a file. Its annotations cannot tell: any user may write them.
	Static func(types.UID) bool

	// Evict ends a pod, or hurries one that is ending. The channel closes once what it held is free.
	Evict func(uid types.UID, message string, grace time.Duration) (freed <-chan struct{})
	// SetCondition gets each change of a pressure condition. All start as false.
	SetCondition func(corev1.NodeCondition)
	// Warn records a warning event about the node.
	Warn func(reason, message string)
	// ImagesChanged is called after an image is deleted.
	ImagesChanged func()

	Clock clock.WithTicker
	Log   *slog.Logger
}

// Manager watches over one node.
type Manager struct {
	config Config

	// The rest belongs to the goroutine that calls check.
	verdict    verdict
	pending    pending
	evicted    sets.Set[types.UID] // and still among the pods
	images     imageUses
	surveyed   time.Time
	began      time.Time
	complaints map[string]string // the last error of each task
}

// pending is the eviction whose effect is awaited before another is decided.
type pending struct {
	uid      types.UID
	soft     bool
	freed    <-chan struct{} // nil if there is none
	deadline time.Time
}

// New returns a manager.
func New(config Config) *Manager {
	return &Manager{began: config.Clock.Now(), config: config, evicted: sets.New[types.UID](), complaints: map[string]string{}}
}

// Run watches the node until ctx ends. Call it once.
func (m *Manager) Run(ctx context.Context) {
	var limits sync.WaitGroup
	defer limits.Wait()
	limitsDue := make(chan struct{}, 1)
	defer close(limitsDue)
	limits.Go(func() { // apart, so that a pod with many files cannot delay the check of memory
		for range limitsDue {
			m.enforceLimits(ctx)
		}
	})

	ticker := m.config.Clock.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		m.check(ctx)
		select {
		case <-ctx.Done():
			return
		case <-m.pending.freed:
			m.pending = pending{}
		case <-ticker.C():
			select {
			case limitsDue <- struct{}{}:
			default:
			}
		}
	}
}

// check evicts at most one pod.
func (m *Manager) check(ctx context.Context) {
	node := m.measure()
	now := m.config.Clock.Now()
	m.judge(node)
	if !now.Before(m.pending.deadline) {
		m.pending = pending{}
	}

	switch due := m.verdict.due; {
	case len(due) == 0:
	case m.pending.freed == nil:
		m.relieve(ctx, due[0], node)
	case m.pending.soft && !due[0].soft:
		m.await(m.pending.uid, due[0], "", 0)
	}
	if now.Sub(m.surveyed) >= imageInterval {
		m.complain("collect unused images", m.collectImages(ctx, node))
	}
}

func (m *Manager) measure() stats.Node {
	node, err := m.config.Meter.Node()
	m.complain("measure the node", err)
	return node
}

// judge brings the verdict up to date, and reports what it changes.
func (m *Manager) judge(node stats.Node) {
	last := m.verdict
	m.verdict = m.config.Policy.judge(last, node, m.config.Clock.Now())
	for _, p := range pressures {
		_, was := last.pressed[p.kind]
		if _, is := m.verdict.pressed[p.kind]; is != was {
			m.config.SetCondition(p.condition(is))
		}
	}
	for _, t := range m.verdict.due {
		if !slices.Contains(last.due, t) {
			m.config.Warn("EvictionThresholdMet", fmt.Sprintf("Attempting to reclaim %s: %s is below its threshold", t.resource, t.name))
		}
	}
}

func (m *Manager) relieve(ctx context.Context, t *threshold, node stats.Node) {
	if t.onDisk() {
		m.complain("delete unused containers and images", m.reclaim(ctx, t, node))
		if node = m.measure(); !t.metBy(node, true) {
			return
		}
	}
	candidates := m.candidates(ctx, t, node)
	if len(candidates) == 0 || ctx.Err() != nil {
		return
	}
	c := victim(t.resource, candidates)
	m.config.Log.Warn("evicting a pod", "pod", c.pod.Namespace+"/"+c.pod.Name, "signal", t.name)
	m.await(c.pod.UID, t, t.explain(node, c), m.config.Policy.podGrace(t, c.pod))
}

// await evicts a pod, and holds back further evictions until that has had its effect.
func (m *Manager) await(uid types.UID, t *threshold, message string, grace time.Duration) {
	m.evicted.Insert(uid)
	m.pending = pending{uid, t.soft, m.config.Evict(uid, message, grace), m.config.Clock.Now().Add(grace + cleanupTime)}
}

func (m *Manager) candidates(ctx context.Context, t *threshold, node stats.Node) []candidate {
	var candidates []candidate
	evicted := sets.New[types.UID]()
	for _, pod := range m.config.Pods() {
		if m.evicted.Has(pod.UID) {
			evicted.Insert(pod.UID)
		} else if m.config.evictable(pod) {
			candidates = append(candidates, newCandidate(pod, t.resource, m.use(ctx, t, node, pod)))
		}
	}
	m.evicted = evicted
	return candidates
}

// use returns what a pod takes of a signal, as far as that can be measured.
func (m *Manager) use(ctx context.Context, t *threshold, node stats.Node, pod *corev1.Pod) uint64 {
	if t.onDisk() {
		disk, _ := m.config.Meter.PodDisk(ctx, pod)
		return t.diskUse(node, disk)
	}
	usage, _ := m.config.Runtime.Usage(ctx, pod.UID)
	if t.resource == resourcePIDs {
		return usage.Processes
	}
	return usage.WorkingSetBytes
}

// complain logs a task's error, but not again at every check.
func (m *Manager) complain(task string, err error) {
	if err == nil {
		delete(m.complaints, task)
	} else if m.complaints[task] != err.Error() {
		m.complaints[task] = err.Error()
		m.config.Log.Warn("cannot "+task, "error", err)
	}
}
