package node

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/proa-project/proa/internal/hostaddr"
)

// Options are what a user chooses for a node. Zero values are the defaults.
type Options struct {
	// Addresses are the node's, at most one of each family. Others are found.
	Addresses []netip.Addr
}

// addresses returns the node's address in each family of the pod ranges that it has one in.
func (o Options) addresses(podRanges []netip.Prefix) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for _, pods := range podRanges {
		address := hostaddr.Find(pods)
		if i := slices.IndexFunc(o.Addresses, func(a netip.Addr) bool { return a.Is4() == pods.Addr().Is4() }); i >= 0 {
			address = o.Addresses[i]
		}
		if address.IsValid() {
			addresses = append(addresses, address)
		}
	}
	for _, given := range o.Addresses {
		if !slices.Contains(addresses, given) {
			return nil, fmt.Errorf("--node-ip %s is one too many: give at most one address for each family of the pod ranges %v", given, podRanges)
		}
	}
	if len(addresses) == 0 { // A machine that is offline still makes a cluster of one.
		addresses = append(addresses, loopback)
	}
	return addresses, nil
}
