// Package namespace empties the namespaces that are being deleted, and then lets them go.
package namespace

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/controllers/control"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

// New returns the controller.
func New() control.Runnable {
	return control.Controller[store.Key]{
		Identity: control.Identity{Name: "namespace-controller"},
		Wakes: []control.Wake[store.Key]{
			control.Self[*corev1.Namespace](),
			control.OnAny(func(w control.Waker[store.Key], kind *kinds.Kind, old, object store.Object) {
				if key := (store.Key{Name: cmp.Or(object, old).GetNamespace()}); kind.Namespaced && terminating(w.Snapshot, key) != nil {
					w.Wake(key)
				}
			}),
		},
		Reconcile: reconcile,
		Coalesce:  500 * time.Millisecond,
	}
}

// terminating returns a namespace if it is being deleted, or else nil.
func terminating(snapshot *store.Snapshot, key store.Key) *corev1.Namespace {
	if namespace := store.Get[*corev1.Namespace](snapshot, key); namespace != nil && namespace.DeletionTimestamp != nil {
		return namespace
	}
	return nil
}

// reconcile relies on admission, which lets no creation commit once its namespace is marked.
func reconcile(ctx context.Context, pass *control.Pass, key store.Key) (time.Time, error) {
	namespace := terminating(pass.Snapshot, key)
	if namespace == nil {
		return control.Never, nil
	}
	failure := empty(ctx, pass, key.Name)
	left := takeInventory(pass.Kinds, pass.Latest(), key.Name)
	conditions := left.conditions(namespace.Status.Conditions, failure, pass.Now)
	if !equality.Semantic.DeepEqual(conditions, namespace.Status.Conditions) {
		if _, err := registry.Amend(ctx, pass.Client, namespace, "status", func(n *corev1.Namespace) { n.Status.Conditions = conditions }); err != nil {
			return control.Never, cmp.Or(failure, err)
		}
	}
	if len(left.objects) > 0 || !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
		return control.Never, failure
	}
	_, err := registry.Amend(ctx, pass.Client, namespace, "finalize", func(n *corev1.Namespace) {
		n.Spec.Finalizers = slices.DeleteFunc(n.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
	})
	return control.Never, err
}

// empty deletes a namespace's objects. Nothing else goes while a pod is left, so
// that no pod outlives the policies and credentials that it runs under.
func empty(ctx context.Context, pass *control.Pass, namespace string) error {
	pods := pass.Kinds.Of(&corev1.Pod{})
	if err := deleteAll(ctx, pass, pods, namespace); err != nil {
		return err
	}
	for range store.List[*corev1.Pod](pass.Latest(), namespace) {
		return nil
	}
	var failure error
	for _, kind := range pass.Kinds.All() {
		if kind.Namespaced && kind != pods {
			failure = cmp.Or(failure, deleteAll(ctx, pass, kind, namespace))
		}
	}
	return failure
}

func deleteAll(ctx context.Context, pass *control.Pass, kind *kinds.Kind, namespace string) error {
	var unmarked []store.Object
	for entry := range pass.Snapshot.Table(kind.Storage).Scan(store.Range{Namespace: namespace}) {
		if entry.Object.GetDeletionTimestamp() == nil {
			unmarked = append(unmarked, entry.Object)
		}
	}
	return control.Each(ctx, unmarked, func(object store.Object) error {
		return control.IgnoreGone(pass.Client.Delete(ctx, object, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	})
}
