package admission

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/registry"
)

// priority turns a pod's priority class into its number.
func priority(pod *corev1.Pod, attempt *registry.Attempt) error {
	var value int32
	switch name := pod.Spec.PriorityClassName; name {
	case "":
	case "system-cluster-critical":
		value = 2_000_000_000
	case "system-node-critical":
		value = 2_000_001_000
	default:
		return forbidden(attempt, "no PriorityClass with name %s was found", name)
	}
	if given := ptr.Deref(pod.Spec.Priority, value); given != value {
		return forbidden(attempt, "spec.priority is %d, but the pod's priority class gives %d: leave it out", given, value)
	}
	if given := ptr.Deref(pod.Spec.PreemptionPolicy, corev1.PreemptLowerPriority); given != corev1.PreemptLowerPriority {
		return forbidden(attempt, "spec.preemptionPolicy is %s, but the pod's priority class gives %s: leave it out", given, corev1.PreemptLowerPriority)
	}
	pod.Spec.Priority, pod.Spec.PreemptionPolicy = &value, ptr.To(corev1.PreemptLowerPriority)
	return nil
}
