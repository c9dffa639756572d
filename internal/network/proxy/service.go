package proxy

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/network/catalog"
)

// labelProxyName marks a Service that another proxy implements.
const labelProxyName = "service.kubernetes.io/service-proxy-name"

// A rank settles which Service gets a frontend that several claim. Addresses
// that the server allocates come before those that users choose.
type rank int

const (
	rankClusterIP rank = iota
	rankNodePort
	rankLoadBalancer
	rankExternalIP
)

// A claim is one Service's wish for a frontend.
type claim struct {
	frontend Frontend
	service  catalog.Key
	rank     rank
	route    *Route
}

func proxied(service *corev1.Service) bool {
	if service == nil {
		return false
	}
	_, foreign := service.Labels[labelProxyName]
	return !foreign
}

// claimsOf lists the frontends of one Service.
func claimsOf(entry catalog.Entry, node Node) []claim {
	service := entry.Service
	if !proxied(service) {
		return nil
	}
	var (
		spec          = &service.Spec
		internalLocal = ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal
		externalLocal = spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
		claims        []claim
	)
	for _, clusterIP := range catalog.ClusterIPs(service) {
		for _, port := range spec.Ports {
			route := func(local bool) *Route {
				return &Route{Affinity: affinity(spec), Backends: backends(entry, port, func(e catalog.Endpoint) bool {
					return e.Addr.Is4() == clusterIP.Is4() && (!local || e.NodeName == node.Name)
				})}
			}
			add := func(rank rank, route *Route, number int32, addrs ...netip.Addr) {
				for _, addr := range addrs {
					if number != 0 && addr.Is4() == clusterIP.Is4() && addr.IsGlobalUnicast() {
						frontend := Frontend{Addr: netip.AddrPortFrom(addr, uint16(number)), Protocol: port.Protocol}
						claims = append(claims, claim{frontend, catalog.KeyOf(service), rank, route})
					}
				}
			}

			internal := route(internalLocal)
			external := internal
			if externalLocal != internalLocal {
				external = route(externalLocal)
			}
			add(rankClusterIP, internal, port.Port, clusterIP)
			add(rankNodePort, external, port.NodePort, node.Addresses...)
			add(rankLoadBalancer, external, port.Port, loadBalancerIPs(service)...)
			add(rankExternalIP, external, port.Port, catalog.ParseAddrs(spec.ExternalIPs...)...)
		}
	}
	return claims
}

// backends returns the ready endpoints of a port or, failing those, the ones
// that are terminating but still serve.
func backends(entry catalog.Entry, port corev1.ServicePort, eligible func(catalog.Endpoint) bool) []netip.AddrPort {
	var ready, draining []netip.AddrPort
	for _, slice := range entry.Slices {
		target, ok := catalog.TargetPort(slice, port)
		if !ok {
			continue
		}
		for endpoint := range catalog.Endpoints(slice) {
			switch {
			case !eligible(endpoint):
			case endpoint.Ready:
				ready = append(ready, netip.AddrPortFrom(endpoint.Addr, target))
			case endpoint.Draining:
				draining = append(draining, netip.AddrPortFrom(endpoint.Addr, target))
			}
		}
	}
	if len(ready) == 0 {
		ready = draining
	}
	// An endpoint is in two slices while it moves between them.
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}

func affinity(spec *corev1.ServiceSpec) time.Duration {
	if spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	seconds := corev1.DefaultClientIPServiceAffinitySeconds
	if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
	}
	return time.Duration(seconds) * time.Second
}

// loadBalancerIPs returns the addresses under which a load balancer delivers
// packets to the node. Source ranges cannot be enforced, so they close them all.
func loadBalancerIPs(service *corev1.Service) []netip.Addr {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || restrictsSources(service) {
		return nil
	}
	var addrs []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			addrs = append(addrs, catalog.ParseAddrs(ingress.IP)...)
		}
	}
	return addrs
}

func restrictsSources(service *corev1.Service) bool {
	return len(service.Spec.LoadBalancerSourceRanges) > 0 || service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] != ""
}

// Unsupported describes each setting of a Service that its routes ignore.
func Unsupported(service *corev1.Service) []string {
	if !proxied(service) {
		return nil
	}
	var notes []string
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil && len(service.Status.LoadBalancer.Ingress) == 0 {
		notes = append(notes, "Proa assigns no load balancer address: use the node port, or run a load balancer controller")
	}
	if restrictsSources(service) {
		notes = append(notes, "spec.loadBalancerSourceRanges is not enforced, so the node does not forward the load balancer's addresses")
	}
	if service.Spec.HealthCheckNodePort != 0 {
		notes = append(notes, "spec.healthCheckNodePort is not served")
	}
	if service.Spec.TrafficDistribution != nil {
		notes = append(notes, "spec.trafficDistribution is ignored: all endpoints share the traffic")
	}
	return notes
}
