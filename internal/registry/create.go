package registry

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/store"
)

// nameAttempts is how many generated names may turn out to be taken.
const nameAttempts = 8

// Create stores a new object, and returns it as stored. It leaves its argument unchanged.
func (r *Registry) Create(ctx context.Context, request Request, object store.Object) (store.Object, error) {
	if object.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	growStack(0)
	for taken := 0; ; {
		created, err := r.createOnce(ctx, request, object.DeepCopyObject().(store.Object))
		switch {
		case errors.Is(err, store.ErrConflict):
		case apierrors.IsAlreadyExists(err) && object.GetName() == "" && taken < nameAttempts:
			taken++
		default:
			return created, err
		}
	}
}

func (r *Registry) createOnce(ctx context.Context, request Request, object store.Object) (store.Object, error) {
	if err := place(request, object); err != nil {
		return nil, err
	}
	request.Key.Name = object.GetName()
	clearStamps(object)
	request.Kind.Default(object)
	r.ownership.Update(r.ownershipOf(request), object, nil)
	return r.write(ctx, &Attempt{Request: request, Operation: Creating, Object: object, Snapshot: r.store.Snapshot()}, nil)
}
