package ownership

import (
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/proa-project/proa/internal/apischema"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/store"
)

// library runs apimachinery's field manager. A kind's schema is slow to parse,
// so nothing on the start-up path may use it.
type library struct {
	mu         sync.Mutex // guards the fields below
	converters map[*kinds.Kind]managedfields.TypeConverter
	managers   map[route]*managedfields.FieldManager
}

type route struct {
	kind        *kinds.Kind
	subresource string
}

func (l *library) update(w Write, object, stored store.Object) ([]metav1.ManagedFieldsEntry, error) {
	manager, err := l.managerFor(w)
	if err != nil {
		return nil, err
	}
	tracked, err := manager.Update(live(w.Kind, stored), live(w.Kind, object), w.Manager)
	if err != nil {
		return nil, err
	}
	return tracked.(store.Object).GetManagedFields(), nil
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

// live returns a copy of an object, or an empty one for nil, that the library may write to.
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
	if l.managers == nil {
		l.managers, l.converters = map[route]*managedfields.FieldManager{}, map[*kinds.Kind]managedfields.TypeConverter{}
	}
	if l.converters[w.Kind] == nil {
		converter, err := converterFor(w.Kind)
		if err != nil {
			return nil, err
		}
		l.converters[w.Kind] = converter
	}
	ignored := fieldpath.NewSet()
	for _, names := range w.Ignored {
		var path fieldpath.Path
		for _, name := range names {
			path = append(path, fieldpath.PathElement{FieldName: &name})
		}
		ignored.Insert(path)
	}
	scheme, filters := forms{all: w.Kind.Forms()}, map[fieldpath.APIVersion]fieldpath.Filter{}
	for _, form := range scheme.all {
		filters[fieldpath.APIVersion(form.GroupVersion.String())] = fieldpath.NewExcludeSetFilter(ignored)
	}
	manager, err := managedfields.NewDefaultFieldManager(l.converters[w.Kind], scheme, scheme, scheme,
		w.Kind.GroupVersionKind(), w.Kind.GroupVersion, w.Subresource, filters)
	if err == nil {
		l.managers[route{w.Kind, w.Subresource}] = manager
	}
	return manager, err
}

func converterFor(kind *kinds.Kind) (managedfields.TypeConverter, error) {
	schemas, err := apischema.V3.Unpack()
	if err != nil {
		return nil, err
	}
	wanted := map[string][]metav1.GroupVersionKind{}
	for _, form := range kind.Forms() {
		wanted[apischema.ModelName(form.Type.Elem())] = []metav1.GroupVersionKind{metav1.GroupVersionKind(form.GroupVersionKind())}
	}
	if schemas, err = schemas.Select(wanted); err != nil {
		return nil, err
	}
	models := map[string]*spec.Schema{}
	for name, text := range schemas {
		models[name] = new(spec.Schema)
		if err := models[name].UnmarshalJSON(text); err != nil {
			return nil, err
		}
	}
	return managedfields.NewTypeConverter(models, false)
}
