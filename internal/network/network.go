//go:build linux

package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/network/dns"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/network/podnet"
	"github.com/proa-project/proa/internal/network/proxy"
	"github.com/proa-project/proa/internal/runtime"
)

// The resolver listens on the first free port of this range, behind a route from
// the DNS address. Port 53 is often taken on every address, and an unprivileged
// port could be taken by any user while Proa is stopped.
const firstDNSPort, lastDNSPort = 653, 664

var errStopped = errors.New("the pod network has stopped")

// Network is a node's network. What it puts into the kernel stays there when it
// stops, so pods and Services work on without it.
type Network struct {
	config Config
	host   *podnet.Host
	view   *view

	gateway    netip.Addr    // set before hasGateway closes
	hasGateway chan struct{} // closed once the gateway address exists
	ready      chan struct{} // closed once the rules are in the kernel
	stopped    chan struct{}
}

var _ runtime.Network = (*Network)(nil)

// New claims the network namespace for this node until Close.
func New(config Config) (*Network, error) {
	host, err := podnet.Open(config.Dir)
	if err != nil {
		return nil, err
	}
	return &Network{
		config:     config,
		host:       host,
		view:       newView(),
		hasGateway: make(chan struct{}),
		ready:      make(chan struct{}),
		stopped:    make(chan struct{}),
	}, nil
}

// Close gives up the claim. Run must have returned.
func (n *Network) Close() { n.host.Close() }

// Run keeps the network in line with the API until ctx ends. Call it once.
func (n *Network) Run(ctx context.Context) error {
	events := record.NewBroadcaster(record.WithContext(ctx))
	defer events.Shutdown()
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: n.config.Client.CoreV1().Events("")})
	recorder := events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kube-proxy", Host: n.config.NodeName})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		n.view.watch(ctx, n.config.Client, n.config.NodeName)
		return nil
	})
	group.Go(func() error {
		return n.serve(ctx, func(service *corev1.Service, message string) {
			recorder.Event(service, corev1.EventTypeWarning, "UnsupportedField", message)
		})
	})
	return group.Wait()
}

// Gateway waits for the node's own address in the pod network, at which pods can
// reach it. With two families, it is of the first.
func (n *Network) Gateway(ctx context.Context) (netip.Addr, error) {
	if err := n.await(ctx, n.hasGateway); err != nil {
		return netip.Addr{}, err
	}
	return n.gateway, nil
}

// Attach implements runtime.Network. It waits until the node has a pod range and
// its rules, so that Services and DNS work from a pod's first packet.
func (n *Network) Attach(ctx context.Context, sandbox runtime.SandboxConfig, path string) ([]netip.Addr, error) {
	if err := n.await(ctx, n.ready); err != nil {
		return nil, err
	}
	return n.host.Attach(sandbox.UID, path)
}

// Detach implements runtime.Network. It works without Run too.
func (n *Network) Detach(_ context.Context, uid types.UID) error { return n.host.Detach(uid) }

// Reset removes the links, addresses, routes and rules of the node whose
// Config.Dir is dir. It fails if that node is running, and leaves the network of
// any other alone.
func Reset(ctx context.Context, dir string) error {
	return podnet.Reset(dir, func() error {
		if err := podnet.RemoveForwarding(ctx); err != nil {
			return err
		}
		return nft.Remove()
	})
}

func (n *Network) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-n.stopped:
		return errStopped
	case <-ctx.Done():
		return fmt.Errorf("wait for the pod network of node %s: %w", n.config.NodeName, ctx.Err())
	}
}

// serve does all of Run's work that does not touch the API.
func (n *Network) serve(ctx context.Context, warn func(*corev1.Service, string)) error {
	defer close(n.stopped)
	if err := podnet.AllowForwarding(ctx); err != nil && ctx.Err() == nil {
		n.config.Log.Warn("The host's firewall may drop the traffic of pods", "err", err)
	}
	node, ok := n.view.awaitPodCIDRs(ctx)
	if !ok {
		return nil
	}
	ranges, err := n.configureHost(node.podCIDRs)
	if err != nil {
		return err
	}
	// Until the view is whole, the rules of the last run know better.
	if !n.view.awaitServices(ctx) {
		return nil
	}
	listener, err := n.listenDNS(node.podCIDRs)
	if err != nil {
		return err
	}

	toResolver := &proxy.Route{Backends: []netip.AddrPort{listener.Addr()}}
	dnsAddr := netip.AddrPortFrom(n.config.DNS, dns.Port)
	s := &syncer{
		config: n.config, view: n.view, ranges: ranges, clock: clock.RealClock{}, warn: warn,
		fixed: proxy.Routes{
			{Addr: dnsAddr, Protocol: corev1.ProtocolUDP}: toResolver,
			{Addr: dnsAddr, Protocol: corev1.ProtocolTCP}: toResolver,
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.newResolver().Serve(ctx, listener) })
	group.Go(func() error { return s.run(ctx, n.ready) })
	return group.Wait()
}

func (n *Network) configureHost(podCIDRs []netip.Prefix) ([]nft.Ranges, error) {
	var ranges []nft.Ranges
	for _, pods := range podCIDRs {
		cluster := ofFamily(n.config.ClusterCIDRs, pods.Addr())
		if !cluster.Contains(pods.Addr()) {
			return nil, fmt.Errorf("the pod range %s of node %s is outside the cluster's %v", pods, n.config.NodeName, n.config.ClusterCIDRs)
		}
		ranges = append(ranges, nft.Ranges{
			Gateway:  podnet.GatewayOf(pods),
			Pods:     pods,
			Cluster:  cluster,
			Services: ofFamily(n.config.ServiceCIDRs, pods.Addr()),
		})
	}
	if addr, found := podnet.Conflict(slices.Concat(podCIDRs, n.config.ServiceCIDRs)); found {
		n.config.Log.Warn("A network of the host overlaps the pod or Service range, and a part of it will be unreachable", "address", addr)
	}
	if err := n.host.Configure(podCIDRs, n.config.ServiceCIDRs); err != nil {
		return nil, fmt.Errorf("set up the pod network: %w", err)
	}
	n.gateway = podnet.GatewayOf(podCIDRs[0])
	close(n.hasGateway)
	return ranges, nil
}

func (n *Network) listenDNS(podCIDRs []netip.Prefix) (*dns.Listener, error) {
	pods := ofFamily(podCIDRs, n.config.DNS)
	if !pods.IsValid() {
		return nil, fmt.Errorf("node %s has no pod range in the family of the DNS address %s", n.config.NodeName, n.config.DNS)
	}
	for port := uint16(firstDNSPort); ; port++ {
		listener, err := dns.Listen(netip.AddrPortFrom(podnet.GatewayOf(pods), port))
		if err == nil {
			return listener, nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) || port == lastDNSPort {
			return nil, fmt.Errorf("start cluster DNS: %w", err)
		}
	}
}

func (n *Network) newResolver() *dns.Resolver {
	resolvConf := cmp.Or(n.config.ResolvConf, "/etc/resolv.conf")
	return dns.NewResolver(dns.Config{
		Domain:       n.config.Domain,
		Catalog:      n.view.catalog,
		ClusterCIDRs: n.config.ClusterCIDRs,
		ServiceCIDRs: n.config.ServiceCIDRs,
		// Reading the file for each query follows a laptop from network to network.
		Upstreams: func() []netip.AddrPort {
			return dns.HostUpstreams(resolvConf, func(addr netip.Addr) bool { return addr == n.config.DNS })
		},
	})
}

// ofFamily returns the range of addr's family, or the invalid prefix.
func ofFamily(ranges []netip.Prefix, addr netip.Addr) netip.Prefix {
	for _, prefix := range ranges {
		if prefix.Addr().Is4() == addr.Is4() {
			return prefix
		}
	}
	return netip.Prefix{}
}
