// Package admission is the built-in policy that every write passes, one file to a plugin.
package admission

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

// Default returns the plugins that are always on, in the order they run.
func Default() registry.Admission {
	return registry.Admission{
		Mutators: []registry.Plugin{
			namespaceLifecycle,
			onCreate(serviceAccount),
			nodeRestriction,
			onCreate(taintNewNode),
			onCreate(priority),
			onCreate(defaultTolerations),
		},
		Validators: []registry.Plugin{
			noEscalation,
		},
	}
}

// onCreate makes a plugin that sees only the creation of objects of type T.
func onCreate[T store.Object](admit func(T, *registry.Attempt) error) registry.Plugin {
	return func(_ context.Context, attempt *registry.Attempt) error {
		if object, ok := attempt.Object.(T); ok && attempt.Operation == registry.Creating {
			return admit(object, attempt)
		}
		return nil
	}
}

func forbidden(attempt *registry.Attempt, format string, args ...any) *apierrors.StatusError {
	name := attempt.Key.Name
	if name == "" && attempt.Object != nil {
		name = attempt.Object.GetGenerateName()
	}
	return apierrors.NewForbidden(attempt.Kind.GroupResource(), name, fmt.Errorf(format, args...))
}
