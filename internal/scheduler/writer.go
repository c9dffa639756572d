package scheduler

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controllers/events"
	"github.com/proa-project/proa/internal/controllers/pods"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/scheduler/placement"
	"github.com/proa-project/proa/internal/store"
)

// writer carries out decisions. It is safe for concurrent use.
type writer struct {
	store  *store.Store
	client *registry.Client
	events *events.Recorder
	clock  clock.Clock
	log    *slog.Logger
}

func (w *writer) bind(ctx context.Context, binding placement.Binding) error {
	pod := binding.Pod
	if err := w.client.Bind(ctx, pod, binding.Node); err != nil {
		return err
	}
	w.events.Normal(pod, "Scheduled", "Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, binding.Node)
	for _, field := range ignoredFields(&pod.Spec) {
		w.warnIgnored(pod, field)
	}
	return nil
}

// report writes a pod's PodScheduled condition, unless it has stopped waiting.
func (w *writer) report(ctx context.Context, r report) error {
	pod := store.Get[*corev1.Pod](w.store.Snapshot(), store.KeyOf(r.pod))
	if pod == nil || pod.UID != r.pod.UID || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil {
		return nil
	}
	w.events.Warning(pod, "FailedScheduling", "%s", r.message)
	if r.reason == corev1.PodReasonUnschedulable && wouldPreempt(&pod.Spec) {
		w.warnIgnored(pod, "spec.preemptionPolicy")
	}
	_, err := registry.Amend(ctx, w.client, pod, "status", func(pod *corev1.Pod) {
		if pod.Spec.NodeName == "" {
			pods.SetCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: r.reason, Message: r.message}, w.clock.Now())
		}
	})
	if err != nil {
		w.log.Debug("a pod was not told why it waits", "pod", store.KeyOf(pod), "error", err)
	}
	return err
}

func (w *writer) warnIgnored(pod *corev1.Pod, field string) {
	w.events.Warning(pod, "IgnoredField", "The scheduler does not act on %s", field)
}

// ignoredFields names what a pod uses that should bear on its placement, but does not.
func ignoredFields(spec *corev1.PodSpec) (fields []string) {
	var claims, ephemeral bool
	for i := range spec.Volumes {
		claims = claims || spec.Volumes[i].PersistentVolumeClaim != nil
		ephemeral = ephemeral || spec.Volumes[i].Ephemeral != nil
	}
	if claims {
		fields = append(fields, "spec.volumes[].persistentVolumeClaim")
	}
	if ephemeral {
		fields = append(fields, "spec.volumes[].ephemeral")
	}
	if len(spec.ResourceClaims) > 0 {
		fields = append(fields, "spec.resourceClaims")
	}
	return fields
}

// wouldPreempt reports whether a pod asks to displace those of the default priority.
func wouldPreempt(spec *corev1.PodSpec) bool {
	return ptr.Deref(spec.Priority, 0) > 0 && !ptr.Equal(spec.PreemptionPolicy, ptr.To(corev1.PreemptNever))
}
