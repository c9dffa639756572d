package pod

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/kinds"
)

var ignoredByStatus = [][]string{{"spec"}, {"metadata", "deletionTimestamp"}, {"metadata", "ownerReferences"}}

func prepareStatus(pod, old *corev1.Pod) {
	pod.Spec = old.Spec
	// A node that could name a pod's owners could have it collected as garbage.
	pod.OwnerReferences = old.OwnerReferences
	pod.DeletionTimestamp = old.DeletionTimestamp
	kinds.Fill(&pod.Status.QOSClass, old.Status.QOSClass)
	kinds.Fill(&pod.Status.ObservedGeneration, old.Status.ObservedGeneration)
}
