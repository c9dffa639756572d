// Package replicaset keeps each ReplicaSet's number of pods.
package replicaset

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controllers/control"
	"github.com/proa-project/proa/internal/controllers/pods"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

// maxChange bounds the pods that one pass creates or deletes, so that a huge
// ReplicaSet takes turns with others and notices a new spec.
const maxChange = 500

// New returns the controller.
func New() control.Runnable {
	return control.Controller[store.Key]{
		Identity: control.Identity{Name: "replicaset-controller"},
		Wakes: []control.Wake[store.Key]{
			control.Self[*appsv1.ReplicaSet](),
			control.Owned[*appsv1.ReplicaSet, *corev1.Pod](),
			control.Adoptable[*appsv1.ReplicaSet, *corev1.Pod](func(set *appsv1.ReplicaSet) *metav1.LabelSelector { return set.Spec.Selector }),
		},
		Reconcile: reconcile,
		Coalesce:  500 * time.Millisecond,
	}
}

func reconcile(ctx context.Context, pass *control.Pass, key store.Key) (time.Time, error) {
	set := store.Get[*appsv1.ReplicaSet](pass.Snapshot, key)
	if set == nil {
		return control.Never, nil
	}
	owned, settled, err := control.Claim[*corev1.Pod](ctx, pass, set, set.Spec.Selector)
	if !settled {
		return control.Never, err
	}
	owned = slices.DeleteFunc(owned, pods.Ended)
	active := slices.DeleteFunc(slices.Clone(owned), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })

	var failure *appsv1.ReplicaSetCondition
	switch missing := int(ptr.Deref(set.Spec.Replicas, 1)) - len(active); {
	case set.DeletionTimestamp != nil:
	case missing > 0:
		err = grow(ctx, pass, set, min(missing, maxChange))
		failure = failureOf("FailedCreate", err, pass.Now)
	case missing < 0:
		sortForDeletion(active, set.Spec.MinReadySeconds, pass.Now)
		err = shrink(ctx, pass, set, active[:min(-missing, maxChange)])
		failure = failureOf("FailedDelete", err, pass.Now)
	}
	if len(active) != int(ptr.Deref(set.Spec.Replicas, 1)) {
		// A rollout trusts that a status which has observed a spec counts every pod made for it.
		owned = slices.DeleteFunc(slices.Collect(store.Find[*corev1.Pod](pass.Latest(), set.Namespace, store.ByOwner, string(set.UID))),
			func(pod *corev1.Pod) bool { return pods.Ended(pod) || !metav1.IsControlledBy(pod, set) })
	}

	status, again := statusOf(set, owned, failure, pass.Now)
	if equality.Semantic.DeepEqual(status, set.Status) {
		return again, err
	}
	_, statusErr := registry.Amend(ctx, pass.Client, set, "status", func(set *appsv1.ReplicaSet) { set.Status = status })
	return again, cmp.Or(err, statusErr)
}

func grow(ctx context.Context, pass *control.Pass, set *appsv1.ReplicaSet, n int) error {
	template := pods.FromTemplate(&set.Spec.Template, set.Namespace, pass.ControllerRef(set))
	return control.SlowStart(ctx, n, func() error {
		pod, err := registry.Create(ctx, pass.Client, template)
		if err == nil {
			pass.Events.Normal(set, "SuccessfulCreate", "Created pod: %s", pod.Name)
		} else if !control.LostRace(err) {
			pass.Events.Warning(set, "FailedCreate", "Error creating: %v", err)
		}
		return err
	})
}

func shrink(ctx context.Context, pass *control.Pass, set *appsv1.ReplicaSet, surplus []*corev1.Pod) error {
	return control.Each(ctx, surplus, func(pod *corev1.Pod) error {
		err := pass.Client.Delete(ctx, pod, metav1.DeleteOptions{})
		if err == nil {
			pass.Events.Normal(set, "SuccessfulDelete", "Deleted pod: %s", pod.Name)
		} else if !control.LostRace(err) {
			pass.Events.Warning(set, "FailedDelete", "Error deleting: %v", err)
		}
		return err
	})
}
