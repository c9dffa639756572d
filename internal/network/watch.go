//go:build linux

package network

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/proa-project/proa/internal/network/catalog"
)

// watch fills the view from the API until ctx ends. Reflectors write straight
// into it: informers would add a queue, a second index and polling for the
// first list.
func (v *view) watch(ctx context.Context, client kubernetes.Interface, nodeName string) {
	var wg sync.WaitGroup
	reflect := func(api cache.Getter, resource string, selector fields.Selector, kind metav1.Object, store cache.ReflectorStore) {
		source := cache.NewListWatchFromClient(api, resource, metav1.NamespaceAll, selector)
		reflector := cache.NewReflectorWithOptions(source, kind, store, cache.ReflectorOptions{Name: "network " + resource})
		wg.Go(func() { reflector.RunWithContext(ctx) })
	}
	core, discovery := client.CoreV1().RESTClient(), client.DiscoveryV1().RESTClient()

	reflect(core, "nodes", fields.OneTermEqualSelector(metav1.ObjectNameField, nodeName), &corev1.Node{},
		&sink[*corev1.Node]{set: v.setNode, keys: func() []catalog.Key { return nil }})
	reflect(core, "services", fields.Everything(), &corev1.Service{},
		&sink[*corev1.Service]{set: v.catalog.SetService, keys: v.catalog.ServiceKeys, listed: v.hasServices})
	reflect(discovery, "endpointslices", fields.Everything(), &discoveryv1.EndpointSlice{},
		&sink[*discoveryv1.EndpointSlice]{set: v.catalog.SetSlice, keys: v.catalog.SliceKeys, listed: v.hasSlices})
	wg.Wait()
}

// A sink adapts a typed setter, to which nil means deleted, to a reflector.
type sink[T metav1.Object] struct {
	set    func(catalog.Key, T)
	keys   func() []catalog.Key
	listed chan struct{} // if not nil, closed after the first list
}

func (s *sink[T]) Add(item any) error { return s.Update(item) }

func (s *sink[T]) Update(item any) error {
	_, err := s.put(item)
	return err
}

func (s *sink[T]) Delete(item any) error {
	object, err := s.typed(item)
	if err == nil {
		s.remove(catalog.KeyOf(object))
	}
	return err
}

func (s *sink[T]) Replace(items []any, _ string) error {
	present := make(map[catalog.Key]bool, len(items))
	for _, item := range items {
		key, err := s.put(item)
		if err != nil {
			return err
		}
		present[key] = true
	}
	for _, key := range s.keys() {
		if !present[key] {
			s.remove(key)
		}
	}
	if s.listed != nil {
		close(s.listed)
		s.listed = nil
	}
	return nil
}

func (s *sink[T]) Resync() error { return nil }

func (s *sink[T]) put(item any) (catalog.Key, error) {
	object, err := s.typed(item)
	if err != nil {
		return catalog.Key{}, err
	}
	object.SetManagedFields(nil) // They are often most of an object.
	key := catalog.KeyOf(object)
	s.set(key, object)
	return key, nil
}

func (s *sink[T]) remove(key catalog.Key) {
	var none T
	s.set(key, none)
}

func (s *sink[T]) typed(item any) (T, error) {
	object, ok := item.(T)
	if !ok {
		return object, fmt.Errorf("got a %T in a watch of %T", item, object)
	}
	return object, nil
}
