//go:build linux

package network

import (
	"context"
	"net/netip"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/network/catalog"
)

// A view is what the network knows of the cluster.
type view struct {
	catalog *catalog.Catalog
	// These close once the catalog has had a whole list of the kind.
	hasServices, hasSlices chan struct{}

	lastNode    atomic.Pointer[nodeInfo]
	nodeChanged chan struct{}
}

type nodeInfo struct {
	podCIDRs  []netip.Prefix
	addresses []netip.Addr
}

func newView() *view {
	return &view{
		catalog:     catalog.New(),
		hasServices: make(chan struct{}),
		hasSlices:   make(chan struct{}),
		nodeChanged: make(chan struct{}, 1),
	}
}

// setNode records the Node. While it is gone or has no pod range, the last
// record stands, since its pods still run.
func (v *view) setNode(_ catalog.Key, node *corev1.Node) {
	if node == nil {
		return
	}
	var info nodeInfo
	for _, text := range node.Spec.PodCIDRs {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			info.podCIDRs = append(info.podCIDRs, cidr.Masked())
		}
	}
	if len(info.podCIDRs) == 0 {
		return
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
			info.addresses = append(info.addresses, catalog.ParseAddrs(address.Address)...)
		}
	}
	v.lastNode.Store(&info)
	select {
	case v.nodeChanged <- struct{}{}:
	default:
	}
}

// node may be called once awaitPodCIDRs has succeeded.
func (v *view) node() *nodeInfo { return v.lastNode.Load() }

func (v *view) awaitPodCIDRs(ctx context.Context) (*nodeInfo, bool) {
	select {
	case <-v.nodeChanged:
		return v.node(), true
	case <-ctx.Done():
		return nil, false
	}
}

func (v *view) awaitServices(ctx context.Context) bool {
	for _, listed := range []chan struct{}{v.hasServices, v.hasSlices} {
		select {
		case <-listed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
