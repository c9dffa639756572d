package ownership

import (
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/store"
)

// library runs apimachinery's field manager. Its schema takes over 100 ms to
// parse, so nothing on the start-up path may use it.
type library struct {
	mu        sync.Mutex // guards the fields below
	converter managedfields.TypeConverter
	managers  map[route]*managedfields.FieldManager
}

type route struct {
	kind        *kinds.Kind
	subresource string
}

func (l *library) update(w Write, object, stored store.Object) {
	manager, err := l.managerFor(w)
	if err != nil {
		return
	}
	object.GetObjectKind().SetGroupVersionKind(w.Kind.GroupVersionKind())
	object.SetManagedFields(manager.UpdateNoErrors(live(w.Kind, stored), object, w.Manager).(store.Object).GetManagedFields())
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
}

func (l *library) apply(w Write, configuration *unstructured.Unstructured, stored store.Object, force bool) (store.Object, error) {
	manager, err := l.managerFor(w)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(live(w.Kind, stored), configuration, w.Manager, force)
	if status := apierrors.APIStatus(nil); err != nil && !errors.As(err, &status) {
		err = apierrors.NewBadRequest(err.Error()) // the configuration does not fit the schema
	}
	if err != nil {
		return nil, err
	}
	merged.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return merged.(store.Object), nil
}

// live returns a copy of the stored object that the library may write to.
func live(kind *kinds.Kind, stored store.Object) runtime.Object {
	var object runtime.Object = kind.New()
	if stored != nil {
		object = stored.DeepCopyObject()
	}
	object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
	return object
}

func (l *library) managerFor(w Write) (*managedfields.FieldManager, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if manager := l.managers[route{w.Kind, w.Subresource}]; manager != nil {
		return manager, nil
	}
	if l.converter == nil {
		l.converter = applyconfigurations.NewTypeConverter(scheme.Scheme)
		l.managers = map[route]*managedfields.FieldManager{}
	}
	ignored := fieldpath.NewSet()
	for _, names := range w.Ignored {
		var path fieldpath.Path
		for _, name := range names {
			path = append(path, fieldpath.PathElement{FieldName: &name})
		}
		ignored.Insert(path)
	}
	version := w.Kind.GroupVersion
	manager, err := managedfields.NewDefaultFieldManager(l.converter, scheme.Scheme, defaulter{w.Kind}, scheme.Scheme,
		w.Kind.GroupVersionKind(), version, w.Subresource,
		map[fieldpath.APIVersion]fieldpath.Filter{fieldpath.APIVersion(version.String()): fieldpath.NewExcludeSetFilter(ignored)})
	if err == nil {
		l.managers[route{w.Kind, w.Subresource}] = manager
	}
	return manager, err
}

type defaulter struct{ kind *kinds.Kind }

func (d defaulter) Default(object runtime.Object) { d.kind.Default(object.(store.Object)) }
