package kinds

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/store"
)

// Set is the kinds that a server serves. It never changes.
type Set struct {
	all        []*Kind
	byResource map[schema.GroupVersionResource]*Kind
	byKind     map[schema.GroupKind]*Kind
	byType     map[reflect.Type]*Kind
	byStorage  map[*store.Resource]*Kind
}

// NewSet returns a set that keeps its kinds in the order given, which is the
// order in which clients prefer their groups and versions.
func NewSet(all ...*Kind) *Set {
	s := &Set{
		all:        slices.Clip(all),
		byResource: map[schema.GroupVersionResource]*Kind{},
		byKind:     map[schema.GroupKind]*Kind{},
		byType:     map[reflect.Type]*Kind{},
		byStorage:  map[*store.Resource]*Kind{},
	}
	for _, k := range all {
		s.byResource[k.GroupVersionResource()] = k
		s.byKind[k.GroupKind()] = k
		s.byType[k.Type] = k
		s.byStorage[k.Storage] = k
	}
	return s
}

// All returns every kind. The caller must not change the slice.
func (s *Set) All() []*Kind { return s.all }

// Resources returns what the store has to hold for these kinds.
func (s *Set) Resources() []*store.Resource {
	resources := make([]*store.Resource, len(s.all))
	for i, k := range s.all {
		resources[i] = k.Storage
	}
	return resources
}

// ByResource returns the kind served at a URL, or nil.
func (s *Set) ByResource(resource schema.GroupVersionResource) *Kind { return s.byResource[resource] }

// ByKind returns the kind that a reference names, or nil.
func (s *Set) ByKind(kind schema.GroupKind) *Kind { return s.byKind[kind] }

// ByStorage returns the kind stored in a resource, or nil.
func (s *Set) ByStorage(resource *store.Resource) *Kind { return s.byStorage[resource] }

// Of returns the kind of an object, or nil.
func (s *Set) Of(object store.Object) *Kind { return s.byType[reflect.TypeOf(object)] }
