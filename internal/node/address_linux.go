package node

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// hostAddress returns the node's address: that of the link with the default
// route, or else of any link, or else loopback. A machine that is offline, or
// whose links cannot be listed, still makes a cluster of one.
func hostAddress(podRanges []netip.Prefix) netip.Addr {
	family := netlink.FAMILY_V4
	if podRanges[0].Addr().Is6() {
		family = netlink.FAMILY_V6
	}
	// The kernel lists routes to one destination from best to worst.
	defaults, _ := netlink.RouteListFiltered(family, &netlink.Route{}, netlink.RT_FILTER_DST)
	addrs, _ := netlink.AddrList(nil, family)

	best := loopback
	for _, candidate := range addrs {
		addr, _ := netip.AddrFromSlice(candidate.IP)
		addr = addr.Unmap()
		switch {
		case !addr.IsGlobalUnicast():
		case len(defaults) > 0 && candidate.LinkIndex == defaults[0].LinkIndex:
			return addr
		case best == loopback && !slices.ContainsFunc(podRanges, func(p netip.Prefix) bool { return p.Contains(addr) }):
			best = addr
		}
	}
	return best
}
