// Package scheduler assigns pods to nodes. Package placement makes the decisions;
// this one feeds it from the store and writes what it decides.
package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/controllers/events"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/scheduler/placement"
	"github.com/proa-project/proa/internal/store"
)

const (
	// maxBindings is how many bindings and preemptions may be in flight. They share an fsync.
	maxBindings = 128
	// maxReports is the same for telling pods why they wait, which is less urgent.
	maxReports = 8
)

// Config is what the scheduler works with.
type Config struct {
	Registry *registry.Registry
	Profiles []placement.Profile // nil for the default one
	Clock    clock.Clock
	Log      *slog.Logger // nil for silence
}

// scheduler's fields belong to the goroutine of its loop.
type scheduler struct {
	writer
	cluster *placement.Cluster

	writes sync.WaitGroup
	// finished carries, from each write that ends, what to do about it on the loop.
	// It has room for all that can be in flight.
	finished chan func()
	bindings int // in flight
	reports  reports
	retries  retries
}

// Run schedules the pods that name one of its profiles until ctx ends, and
// then returns nil once all of its work has stopped.
func Run(ctx context.Context, config Config) error {
	r, log := config.Registry, cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	client := r.As(&user.DefaultInfo{Name: user.KubeScheduler, Groups: []string{user.AllAuthenticated}}, "kube-scheduler")
	sink := events.NewSink(config.Clock, log)
	s := &scheduler{
		writer: writer{
			store: r.Store(), client: client, clock: config.Clock, log: log,
			events: sink.Recorder(r.Kinds(), client, corev1.DefaultSchedulerName),
		},
		cluster:  placement.NewCluster(config.Profiles...),
		finished: make(chan func(), maxBindings+maxReports),
		retries:  retries{clock: config.Clock},
	}
	snapshot, feed := r.Store().Follow()
	defer feed.Stop()
	defer s.retries.stop()
	defer s.writes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	s.writes.Go(func() { sink.Run(ctx) })
	s.load(snapshot)
	return s.loop(ctx, feed)
}

func (s *scheduler) loop(ctx context.Context, feed *store.Watcher) error {
	for ctx.Err() == nil {
		// Whatever woke the loop, a plan is made from the latest state.
		changes, _, err := feed.Take()
		if err != nil {
			return fmt.Errorf("following the store: %w", err)
		}
		for _, change := range changes {
			s.observe(change.Last().Object, change.New == nil)
		}
		s.schedule(ctx)
		select {
		case <-ctx.Done():
		case <-feed.Ready():
		case finish := <-s.finished:
			finish()
		case <-s.retries.due():
			for _, uid := range s.retries.take() {
				s.cluster.Retry(uid)
			}
		}
	}
	return nil
}

func (s *scheduler) load(snapshot *store.Snapshot) {
	loadAll(snapshot, s.cluster.SetNamespace)
	loadAll(snapshot, s.cluster.SetNode)
	loadAll(snapshot, s.cluster.SetPod)
	loadAll(snapshot, s.cluster.SetService)
	loadAll(snapshot, s.cluster.SetBudget)
	loadStorage(snapshot, s.cluster)
}

func loadAll[T store.Object](snapshot *store.Snapshot, set func(T)) {
	for object := range store.List[T](snapshot, "") {
		set(object)
	}
}

func (s *scheduler) observe(object store.Object, deleted bool) {
	switch object := object.(type) {
	case *corev1.Pod:
		if deleted {
			s.cluster.RemovePod(object.UID)
		} else {
			s.cluster.SetPod(object)
		}
	case *corev1.Node:
		if deleted {
			s.cluster.RemoveNode(object.Name)
		} else {
			s.cluster.SetNode(object)
		}
	case *corev1.Namespace:
		if deleted {
			s.cluster.RemoveNamespace(object.Name)
		} else {
			s.cluster.SetNamespace(object)
		}
	case *corev1.Service:
		if deleted {
			s.cluster.RemoveService(object)
		} else {
			s.cluster.SetService(object)
		}
	case *policyv1.PodDisruptionBudget:
		if deleted {
			s.cluster.RemoveBudget(object)
		} else {
			s.cluster.SetBudget(object)
		}
	default:
		s.cluster.ObserveStorage(object, deleted)
	}
}

// schedule starts the writes that there is room for. Under load it waits for
// half of the bindings to end, so that plans are large enough to share work.
func (s *scheduler) schedule(ctx context.Context) {
	if s.bindings <= maxBindings/2 {
		plan := s.cluster.Plan(maxBindings - s.bindings)
		for _, refusal := range plan.Refusals {
			s.reports.add(report{pod: refusal.Pod, reason: corev1.PodReasonUnschedulable, message: refusal.Message, nominated: refusal.Nominated})
		}
		for _, binding := range plan.Bindings {
			s.startBinding(ctx, binding)
		}
		for _, preemption := range plan.Preemptions {
			s.startPreemption(ctx, preemption)
		}
	}
	for r := range s.reports.start(maxReports) {
		s.startReport(ctx, r)
	}
}

func (s *scheduler) startBinding(ctx context.Context, binding placement.Binding) {
	s.reports.cancel(binding.Pod.UID)
	s.bindings++
	s.writes.Go(func() {
		err := s.bind(ctx, binding)
		s.finished <- func() {
			s.bindings--
			if err != nil {
				s.reports.add(report{pod: binding.Pod, reason: corev1.PodReasonSchedulerError, message: "Binding rejected: " + err.Error()})
				s.forgetChoices(binding.Choices)
				s.cluster.Withdraw(binding.Pod.UID)
				s.retries.add(binding.Pod.UID)
			}
		}
	})
}

func (s *scheduler) startPreemption(ctx context.Context, p placement.Preemption) {
	s.bindings++
	s.writes.Go(func() {
		err := s.preempt(ctx, p)
		s.finished <- func() {
			s.bindings--
			if err == nil {
				return
			}
			s.reports.add(report{pod: p.Pod, reason: corev1.PodReasonSchedulerError, message: "Preemption failed: " + err.Error(), nominated: p.Node})
			for _, victim := range p.Victims {
				s.cluster.Spare(victim.UID)
			}
			s.retries.add(p.Pod.UID)
		}
	})
}

func (s *scheduler) startReport(ctx context.Context, r report) {
	s.writes.Go(func() {
		err := s.report(ctx, r)
		s.finished <- func() {
			s.reports.finish(r)
			if err != nil {
				s.retries.add(r.pod.UID)
			}
		}
	})
}
