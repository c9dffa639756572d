//go:build linux

package nft

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/network/proxy"
)

// ClearStaleFlows forgets the UDP flows that no longer lead to a backend of
// their frontend. UDP has no end of connection, so a busy socket would otherwise
// keep its dead backend for ever. Flows to an address in whole are also
// forgotten if routes does not have their frontend at all.
func ClearStaleFlows(routes proxy.Routes, whole ...netip.Prefix) error {
	families := map[netlink.InetFamily]bool{}
	for f := range routes {
		if f.Protocol == corev1.ProtocolUDP {
			// The kernel numbers netfilter's families like address families.
			families[netlink.InetFamily(familyOf(f.Addr.Addr()).id)] = true
		}
	}
	for _, prefix := range whole {
		families[netlink.InetFamily(familyOf(prefix.Addr()).id)] = true
	}
	for family := range families {
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, staleFlows{routes, whole}); err != nil {
			return fmt.Errorf("clear stale UDP flows: %w", err)
		}
	}
	return nil
}

type staleFlows struct {
	routes proxy.Routes
	whole  []netip.Prefix
}

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	dest := addrPort(flow.Forward.DstIP, flow.Forward.DstPort)
	route, known := s.routes[proxy.Frontend{Addr: dest, Protocol: corev1.ProtocolUDP}]
	if !known {
		return slices.ContainsFunc(s.whole, func(p netip.Prefix) bool { return p.Contains(dest.Addr()) })
	}
	return route == nil || !slices.Contains(route.Backends, addrPort(flow.Reverse.SrcIP, flow.Reverse.SrcPort))
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), port)
}
