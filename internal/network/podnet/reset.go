//go:build linux

package podnet

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Reset removes the network of the node whose folder is dir, and leaves any
// other alone. It calls removeRules first, while no node can start.
func Reset(dir string, removeRules func() error) error {
	h, lockErr := lock(dir)
	if lockErr == nil {
		defer h.Close()
	}
	if owner, err := currentOwner(); err != nil || owner != ownerName(dir) {
		return err
	}
	if lockErr != nil {
		return lockErr
	}
	if err := removeRules(); err != nil {
		return err
	}
	return removeLinksAndRoutes()
}

// removeLinksAndRoutes takes the gateway link last: it names the owner, which a
// second attempt will need.
func removeLinksAndRoutes() error {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	for _, link := range links {
		if isPodLink(link) {
			if err := deleteLink(link.Attrs().Name); err != nil {
				return err
			}
		}
	}
	if err := removeUnreachableRoutes(nil); err != nil {
		return err
	}
	return deleteLink(gatewayLink)
}

// removeUnreachableRoutes removes those of our routes that belong to no link.
func removeUnreachableRoutes(except []netip.Prefix) error {
	routes, err := ourRoutes()
	if err != nil {
		return err
	}
	for _, route := range routes {
		if route.Type == unix.RTN_UNREACHABLE && !slices.Contains(except, prefixOf(route.Dst)) {
			if err := netlink.RouteDel(&route); err != nil {
				return fmt.Errorf("delete route to %s: %w", route.Dst, err)
			}
		}
	}
	return nil
}
