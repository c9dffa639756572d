// Package proxy computes where connections to Services go. It does no I/O:
// package nft puts its results into the kernel.
package proxy

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Frontend is an address that clients connect to.
type Frontend struct {
	Addr     netip.AddrPort
	Protocol corev1.Protocol
}

// Route says where a frontend's connections go. It is immutable.
type Route struct {
	// Backends share new connections evenly. They are sorted, and of the
	// frontend's address family. With none, connections are refused.
	Backends []netip.AddrPort
	// Affinity is how long an idle client keeps its backend; zero for not at all.
	Affinity time.Duration
}

// Equal reports whether two routes, either of which may be nil, are the same.
func (r *Route) Equal(other *Route) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.Affinity == other.Affinity && slices.Equal(r.Backends, other.Backends)
}

// Routes maps frontends to their routes. As a set of changes, it maps a
// frontend that is gone to nil.
type Routes map[Frontend]*Route

// Node is what routes depend on besides the Services.
type Node struct {
	Name string
	// Addresses are those on which node ports are open.
	Addresses []netip.Addr
}
