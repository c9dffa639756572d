//go:build linux

package podnet

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// linkPrefix starts the name of every link we make.
	linkPrefix = "proa"
	// gatewayLink carries the gateway addresses and the routes to cluster IPs.
	// It is a veth that leads nowhere, since not every kernel has dummy links.
	// Its alias names the folder of the node that owns the network.
	gatewayLink = linkPrefix + "0"
	gatewayPeer = gatewayLink + "-end"

	// routeProtocol tells our routes from others. The number is unassigned.
	routeProtocol netlink.RouteProtocol = 112

	// lockAddress is an abstract socket: there is one per network namespace, and
	// it goes away with its process.
	lockAddress = "@proa/network"
	// latestFile holds the addresses last handed out.
	latestFile = "latest-addresses"
)

// ErrRunning reports that another process runs a node in this network namespace.
var ErrRunning = errors.New("another Proa node is running on this machine: stop it first, or use `proa server` for a cluster without one")

// Host is the node's side of the pod network. While it is open, no other
// process can open one in the same network namespace.
type Host struct {
	dir  string
	lock net.Listener

	mu       sync.Mutex // guards what follows
	pool     *pool
	podCIDRs []netip.Prefix
}

// Open takes over the pod network, with the pods that an earlier Host of the
// same folder attached. It refuses to cut off the pods of another folder.
func Open(dir string) (*Host, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	h, err := lock(dir)
	if err != nil {
		return nil, err
	}
	if err := h.adopt(); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func lock(dir string) (*Host, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: lockAddress})
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, ErrRunning
	} else if err != nil {
		return nil, fmt.Errorf("lock the pod network: %w", err)
	}
	return &Host{dir: dir, lock: listener, pool: newPool()}, nil
}

// Close lets go of the network and leaves it working.
func (h *Host) Close() { _ = h.lock.Close() }

func (h *Host) adopt() error {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	pods := map[int]string{}
	for _, link := range links {
		if isPodLink(link) {
			pods[link.Attrs().Index] = link.Attrs().Name
		}
	}
	owner, err := currentOwner()
	if err != nil {
		return err
	}
	if owner != "" && owner != ownerName(h.dir) {
		// Without its folder, nobody could ever reset or resume that node.
		if _, err := os.Stat(owner); len(pods) > 0 && (err == nil || !filepath.IsAbs(owner)) {
			return fmt.Errorf("pods of another data folder still use this machine's network (see %s): run `proa reset` with that --data-dir first", owner)
		}
		if err := removeLinksAndRoutes(); err != nil {
			return err
		}
	}

	routes, err := ourRoutes()
	if err != nil {
		return err
	}
	for _, route := range routes {
		if name, ok := pods[route.LinkIndex]; ok {
			h.pool.hold(name, prefixOf(route.Dst).Addr())
		}
	}
	// The file is a hint: without it the rotation starts over.
	latest, _ := os.ReadFile(filepath.Join(h.dir, latestFile))
	for text := range strings.FieldsSeq(string(latest)) {
		if addr, err := netip.ParseAddr(text); err == nil {
			h.pool.latest = append(h.pool.latest, addr)
		}
	}
	return nil
}

// Configure gives the node its gateway addresses, routes the Service ranges
// through them and turns forwarding on. It must precede Attach.
func (h *Host) Configure(podCIDRs, serviceCIDRs []netip.Prefix) error {
	link, err := h.ensureGatewayLink()
	if err != nil {
		return fmt.Errorf("set up link %s: %w", gatewayLink, err)
	}
	var gateways []netip.Addr
	var routes []netlink.Route
	for _, cidr := range podCIDRs {
		gateway := GatewayOf(cidr)
		gateways = append(gateways, gateway)
		if err := enableForwarding(gateway); err != nil {
			return err
		}
		if err := netlink.AddrReplace(link, hostAddr(gateway)); err != nil {
			return fmt.Errorf("add address %s: %w", gateway, err)
		}
		// Packets for a pod that is gone must not leave by the default route.
		routes = append(routes, netlink.Route{Dst: ipNet(cidr), Type: unix.RTN_UNREACHABLE})
		// The host looks for a route before any rule can rewrite the destination.
		for _, services := range serviceCIDRs {
			if services.Addr().Is4() == gateway.Is4() {
				routes = append(routes, netlink.Route{Dst: ipNet(services), LinkIndex: link.Attrs().Index, Src: gateway.AsSlice()})
			}
		}
	}
	for _, route := range routes {
		route.Protocol = routeProtocol
		if err := netlink.RouteReplace(&route); err != nil {
			return fmt.Errorf("add route to %s: %w", route.Dst, err)
		}
	}
	if err := dropFormerRanges(link, gateways, podCIDRs); err != nil {
		return fmt.Errorf("remove the node's former pod range: %w", err)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.podCIDRs = podCIDRs
	return nil
}

func (h *Host) ensureGatewayLink() (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = gatewayLink
	veth := netlink.NewVeth(attrs)
	veth.PeerName = gatewayPeer
	if err := netlink.LinkAdd(veth); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	link, err := netlink.LinkByName(gatewayLink)
	if err != nil {
		return nil, err
	}
	peer, err := netlink.LinkByName(gatewayPeer)
	if err != nil {
		return nil, err
	}
	if err := netlink.LinkSetAlias(link, ownerName(h.dir)); err != nil {
		return nil, err
	}
	if err := netlink.LinkSetUp(peer); err != nil {
		return nil, err
	}
	return link, netlink.LinkSetUp(link)
}

func dropFormerRanges(link netlink.Link, gateways []netip.Addr, podCIDRs []netip.Prefix) error {
	addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		if ip := prefixOf(addr.IPNet).Addr(); ip.IsGlobalUnicast() && !slices.Contains(gateways, ip) {
			if err := netlink.AddrDel(link, &addr); err != nil {
				return err
			}
		}
	}
	return removeUnreachableRoutes(podCIDRs)
}

// Conflict returns an address of one of the host's other links that lies in one
// of the ranges, which then hides a part of that link's network.
func Conflict(ranges []netip.Prefix) (netip.Addr, bool) {
	// This only serves a warning, so a failure may pass for no conflict.
	addrs, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	gateway, err := netlink.LinkByName(gatewayLink)
	for _, addr := range addrs {
		ours := err == nil && addr.LinkIndex == gateway.Attrs().Index
		if prefix := prefixOf(addr.IPNet); !ours && slices.ContainsFunc(ranges, prefix.Overlaps) {
			return prefix.Addr(), true
		}
	}
	return netip.Addr{}, false
}

// ownerName identifies a folder, however it is spelled, in a link's alias.
func ownerName(dir string) string {
	const maxAlias = 255
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	if len(dir) > maxAlias {
		sum := sha256.Sum256([]byte(dir))
		return hex.EncodeToString(sum[:])
	}
	return dir
}

// currentOwner returns the ownerName on the network, or "" if there is none.
func currentOwner() (string, error) {
	link, err := netlink.LinkByName(gatewayLink)
	if isNoLink(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("look up link %s: %w", gatewayLink, err)
	}
	return link.Attrs().Alias, nil
}

func enableForwarding(addr netip.Addr) error {
	if addr.Is4() {
		return sysctl("ipv4/ip_forward", "1")
	}
	return sysctl("ipv6/conf/all/forwarding", "1")
}

// sysctl writes a setting below /proc/sys/net unless it has the value already,
// which is what counts where /proc/sys is read-only.
func sysctl(name, value string) error {
	path := "/proc/sys/net/" + name
	if current, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(current)) == value {
		return nil
	}
	if err := os.WriteFile(path, []byte(value), fs.FileMode(0)); err != nil {
		return fmt.Errorf("set a kernel parameter to %s: %w", value, err)
	}
	return nil
}
