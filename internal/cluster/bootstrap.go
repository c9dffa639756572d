package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/admission"
	"github.com/proa-project/proa/internal/apiserver/flow"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

// apiName is that of the API's own Service, of its endpoints and of the default ServiceCIDR.
const apiName = "kubernetes"

// bootstrap makes the objects that a cluster cannot do without, and puts back
// those that are deleted while it runs.
func (c *Cluster) bootstrap() error {
	ranges := c.serviceRanges()
	if err := c.widenServiceRanges(ranges); err != nil {
		return err
	}
	foundation := []store.Object{ranges}
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		foundation = append(foundation, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	services := []store.Object{c.apiService(), c.dnsService()}
	endpoints := []store.Object{c.apiEndpoints(), c.legacyEndpoints()}

	// The writes of a round share an fsync.
	for _, round := range [][]store.Object{slices.Concat(foundation, admission.Defaults(), flow.Defaults()), slices.Concat(services, endpoints)} {
		var writes errgroup.Group
		for _, object := range round {
			writes.Go(func() error { return c.ensure(object) })
		}
		if err := writes.Wait(); err != nil {
			return err
		}
	}
	for _, object := range slices.Concat(foundation, services) {
		if err := c.onDeletion(object, func() error { return c.ensure(object) }); err != nil {
			return err
		}
	}
	for _, object := range endpoints {
		if err := c.onDeletion(object, c.publishEndpoints); err != nil {
			return err
		}
	}
	return c.publishEndpoints()
}

func (c *Cluster) client() *registry.Client {
	return c.system.As(&user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}}, "kube-apiserver")
}

// stored returns the stored object with the kind and key of another, or nil.
func (c *Cluster) stored(object store.Object) store.Object {
	if entry := c.store.Snapshot().Table(c.system.Kinds().Of(object).Storage).Get(store.KeyOf(object)); entry != nil {
		return entry.Object
	}
	return nil
}

// ensure creates an object unless it exists.
func (c *Cluster) ensure(object store.Object) error {
	if c.stored(object) != nil {
		return nil
	}
	if _, err := registry.Create(c.ctx, c.client(), object); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating %s %s: %w", c.system.Kinds().Of(object).Name, store.KeyOf(object), err)
	}
	return nil
}

// onDeletion calls restore whenever an object turns out to be gone.
func (c *Cluster) onDeletion(object store.Object, restore func() error) error {
	route := store.Route{Index: store.ByName, Term: object.GetName()}
	watcher, err := c.store.Watch(c.system.Kinds().Of(object).Storage, route, c.store.Snapshot().Revision())
	if err != nil {
		return err
	}
	c.parts.Go(func() error {
		defer watcher.Stop()
		for {
			if _, err := watcher.Next(c.ctx); err != nil {
				return nil // the cluster is stopping
			}
			if c.stored(object) != nil {
				continue
			}
			if err := restore(); err != nil && c.ctx.Err() == nil {
				c.config.Log.Error("cannot restore a system object", "error", err)
			}
		}
	})
	return nil
}

// publishEndpoints points the kubernetes Service at this server's port and advertised addresses.
func (c *Cluster) publishEndpoints() error {
	return errors.Join(
		keep(c, c.apiService, func(stored, wanted *corev1.Service) { stored.Spec.Ports = wanted.Spec.Ports }),
		keep(c, c.apiEndpoints, func(stored, wanted *discoveryv1.EndpointSlice) {
			stored.Endpoints, stored.Ports = wanted.Endpoints, wanted.Ports
		}),
		keep(c, c.legacyEndpoints, func(stored, wanted *corev1.Endpoints) { stored.Subsets = wanted.Subsets }),
	)
}

// keep creates the wanted object, or copies parts of it into the stored one.
func keep[T store.Object](c *Cluster, wanted func() T, copyParts func(stored, wanted T)) error {
	stored, ok := c.stored(wanted()).(T)
	if !ok {
		return c.ensure(wanted())
	}
	_, err := registry.Amend(c.ctx, c.client(), stored, "", func(latest T) { copyParts(latest, wanted()) })
	return err
}

func (c *Cluster) apiService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: apiName,
			Labels: map[string]string{"component": "apiserver", "provider": "kubernetes"},
		},
		Spec: corev1.ServiceSpec{
			ClusterIP: c.config.Addresses.api().String(),
			Ports:     []corev1.ServicePort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(int32(c.address.Port()))}},
		},
	}
}

func (c *Cluster) apiEndpoints() *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiName, Labels: map[string]string{discoveryv1.LabelServiceName: apiName}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: ptr.To("https"), Protocol: ptr.To(corev1.ProtocolTCP), Port: ptr.To(int32(c.address.Port()))}},
	}
	ipv6 := c.config.Addresses.Services[0].Addr().Is6()
	if ipv6 {
		slice.AddressType = discoveryv1.AddressTypeIPv6
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range slices.DeleteFunc(slices.Clone(c.advertised), func(a netip.Addr) bool { return a.Is6() != ipv6 }) {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(true)},
		})
	}
	return slice
}

// legacyEndpoints is apiEndpoints for clients that know only Endpoints.
func (c *Cluster) legacyEndpoints() *corev1.Endpoints {
	endpoints := &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiName, Labels: map[string]string{discoveryv1.LabelSkipMirror: "true"}},
	}
	subset := corev1.EndpointSubset{Ports: []corev1.EndpointPort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: int32(c.address.Port())}}}
	for _, endpoint := range c.apiEndpoints().Endpoints {
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: endpoint.Addresses[0]})
	}
	if len(subset.Addresses) > 0 {
		endpoints.Subsets = []corev1.EndpointSubset{subset}
	}
	return endpoints
}

// dnsService has no endpoints: each node answers at its address itself.
func (c *Cluster) dnsService() *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: "kube-dns",
			Labels: map[string]string{"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true"},
		},
		Spec: corev1.ServiceSpec{ClusterIP: c.Settings().DNS.String(), Ports: []corev1.ServicePort{
			{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53},
			{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, Port: 53},
		}},
	}
	if second := c.Settings().SecondaryDNS; second.IsValid() {
		service.Spec.ClusterIPs = []string{service.Spec.ClusterIP, second.String()}
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	}
	return service
}
