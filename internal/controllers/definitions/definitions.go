// Package definitions looks after CustomResourceDefinitions: it finishes their
// deletion, and moves their objects to a new storage version.
package definitions

import (
	"context"
	"errors"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	v1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/controllers/control"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

type definition = v1.CustomResourceDefinition

// New returns the controller that deletes a deleted definition's objects, and
// gives the names that a definition frees to one that is waiting for them.
func New() control.Runnable {
	return control.Controller[store.Key]{
		Identity: control.Identity{Name: "crd-finalizer"},
		Wakes: []control.Wake[store.Key]{
			control.On(func(w control.Waker[store.Key], _, _ *definition) {
				for crd := range store.List[*definition](w.Snapshot, "") {
					if crd.DeletionTimestamp != nil || apihelpers.IsCRDConditionFalse(crd, v1.NamesAccepted) {
						w.Wake(store.KeyOf(crd))
					}
				}
			}),
			control.OnAny(func(w control.Waker[store.Key], kind *kinds.Kind, _, object store.Object) {
				if kind.Custom != nil && object == nil {
					w.Wake(store.Key{Name: kind.GroupResource().String()})
				}
			}),
		},
		Reconcile: reconcile,
		Coalesce:  100 * time.Millisecond,
	}
}

func reconcile(ctx context.Context, pass *control.Pass, key store.Key) (_ time.Time, err error) {
	switch crd := store.Get[*definition](pass.Snapshot, key); {
	case crd == nil:
	case crd.DeletionTimestamp != nil:
		err = finalize(ctx, pass, crd)
	case apihelpers.IsCRDConditionFalse(crd, v1.NamesAccepted):
		_, err = registry.Update(ctx, pass.Client, crd, func(*definition) {}) // every write asks for the names again
	}
	return control.Never, err
}

func finalize(ctx context.Context, pass *control.Pass, crd *definition) (err error) {
	for _, kind := range pass.Kinds.All() {
		if kind.Custom == nil || kind.GroupResource().String() != crd.Name {
			continue
		}
		for entry := range pass.Latest().Table(kind.Storage).Scan(store.Range{}) {
			if entry.Object.GetDeletionTimestamp() == nil {
				err = errors.Join(err, pass.Client.Delete(ctx, entry.Object, metav1.DeleteOptions{}))
			}
		}
		if err != nil || pass.Latest().Table(kind.Storage).Len() > 0 {
			return err // or wait for their finalizers
		}
	}
	_, err = registry.Update(ctx, pass.Client, crd, func(crd *definition) { apihelpers.CRDRemoveFinalizer(crd, v1.CustomResourceCleanupFinalizer) })
	return err
}
