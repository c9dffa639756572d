//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/network/catalog"
	ct "github.com/proa-project/proa/internal/network/catalog/catalogtest"
	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	hostIP   = testenv.HostAddress
	patience = 20 * time.Second
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testConfig(t *testing.T, dir string) Config {
	return Config{
		NodeName:     "here",
		Dir:          dir,
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/14"), netip.MustParsePrefix("fd00:244::/48")},
		ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/112")},
		DNS:          netip.MustParseAddr("10.96.0.10"),
		Domain:       "cluster.local",
		ResolvConf:   "/dev/null",
		Log:          slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// A testNode is a running Network whose view the test fills.
type testNode struct {
	*Network
	t        *testing.T
	stop     func()
	warnings chan string
}

func startNode(t *testing.T) *testNode {
	testenv.RequireRoot(t)
	dir := t.TempDir()
	t.Cleanup(func() {
		if err := Reset(context.WithoutCancel(t.Context()), dir); err != nil {
			t.Error(err)
		}
	})
	return startNodeIn(t, dir, func(*catalog.Catalog) {})
}

func startNodeIn(t *testing.T, dir string, fill func(*catalog.Catalog)) *testNode {
	n := &testNode{Network: must(New(testConfig(t, dir))), t: t, warnings: make(chan string, 16)}
	n.view.setNode(catalog.Key{}, &corev1.Node{
		Spec:   corev1.NodeSpec{PodCIDRs: []string{"10.244.0.0/24", "fd00:244::/64"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: hostIP}}},
	})
	fill(n.view.catalog)
	close(n.view.hasServices)
	close(n.view.hasSlices)

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- n.serve(ctx, func(s *corev1.Service, message string) { n.warnings <- s.Name + ": " + message })
	}()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		n.Close()
	})
	t.Cleanup(n.stop)
	if err := n.await(ctx, n.ready); err != nil {
		t.Fatal(err)
	}
	return n
}

func (n *testNode) put(service *corev1.Service, slices ...*discoveryv1.EndpointSlice) {
	ct.Put(n.view.catalog, service, slices...)
}

// A machine is a network namespace: the host's, a pod's or a neighbor's.
type machine struct {
	ns       netns.NsHandle
	ip, ipv6 string
}

var host = machine{ns: netns.None()}

func newMachine(t *testing.T) machine {
	var m machine
	host.do(func() { m.ns = must(netns.New()) })
	t.Cleanup(func() { _ = m.ns.Close() })
	return m
}

func (m machine) path() string { return fmt.Sprintf("/proc/%d/fd/%d", syscall.Getpid(), m.ns) }

// do calls f on a thread in the namespace, and then moves the thread back.
func (m machine) do(f func()) {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	home := must(netns.Get())
	defer home.Close()
	defer func() { must(0, netns.Set(home)) }()
	if m.ns.IsOpen() {
		must(0, netns.Set(m.ns))
	}
	f()
}

// run runs a command line without quotes, or skips the test if its program is missing.
func (m machine) run(t *testing.T, line string) string {
	t.Helper()
	var output []byte
	var err error
	args := strings.Fields(line)
	m.do(func() { output, err = exec.Command(args[0], args[1:]...).CombinedOutput() })
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip(err)
	} else if err != nil {
		t.Fatalf("%s: %v: %s", line, err, output)
	}
	return string(output)
}

// addPod starts a pod that answers TCP and UDP with "NAME sees CLIENT".
func (n *testNode) addPod(name string) machine {
	m := newMachine(n.t)
	addrs := must(n.Attach(n.t.Context(), runtime.SandboxConfig{UID: types.UID(name)}, m.path()))
	m.ip, m.ipv6 = addrs[0].String(), addrs[1].String()
	m.serve(n.t, name)
	return m
}

// addNeighbor starts a machine outside the cluster that can route to the host's
// address alone.
func addNeighbor(t *testing.T, name string, subnet int) machine {
	m := newMachine(t)
	m.ip = fmt.Sprintf("198.18.%d.2", subnet)
	host.run(t, fmt.Sprintf("ip link add %s up type veth peer name eth0 netns %s", name, m.path()))
	t.Cleanup(func() { host.run(t, "ip link delete "+name) })
	host.run(t, fmt.Sprintf("ip address add 198.18.%d.1/24 dev %s", subnet, name))
	m.run(t, fmt.Sprintf("ip address add %s/24 dev eth0", m.ip))
	m.run(t, "ip link set eth0 up")
	m.run(t, fmt.Sprintf("ip route add 192.0.2.0/24 via 198.18.%d.1", subnet))
	m.serve(t, name)
	return m
}

func (m machine) serve(t *testing.T, name string) {
	var tcp net.Listener
	var udp net.PacketConn
	m.do(func() {
		addr := fmt.Sprintf("[::]:%d", ct.TargetPort)
		tcp, udp = must(net.Listen("tcp", addr)), must(net.ListenPacket("udp", addr))
	})
	t.Cleanup(func() { _, _ = tcp.Close(), udp.Close() })
	greet := func(client net.Addr) []byte {
		return fmt.Append(nil, name, " sees ", netip.MustParseAddrPort(client.String()).Addr())
	}
	go func() {
		for {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write(greet(conn.RemoteAddr()))
			_ = conn.Close()
		}
	}()
	go func() {
		for {
			_, client, err := udp.ReadFrom(make([]byte, 1))
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(greet(client), client)
		}
	}()
}

func (m machine) dial(network, addr string) (conn net.Conn, err error) {
	m.do(func() { conn, err = net.DialTimeout(network, addr, 3*time.Second) })
	return conn, err
}

// ask returns what a new connection answers, or "refused", or another error.
func (m machine) ask(network, addr string) string {
	conn, err := m.dial(network, addr)
	if err != nil {
		return describe(err)
	}
	defer conn.Close()
	return hear(conn)
}

func hear(conn net.Conn) string {
	_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
	if conn.LocalAddr().Network() == "udp" {
		if _, err := conn.Write([]byte{0}); err != nil {
			return describe(err)
		}
	}
	answer := make([]byte, 128)
	size, err := io.ReadAtLeast(conn, answer, 1)
	if err != nil {
		return describe(err)
	}
	return string(answer[:size])
}

func describe(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "refused"
	}
	return err.Error()
}

// expect waits for an answer, since the kernel's rules follow the view.
func (m machine) expect(t *testing.T, network, addr, want string) {
	t.Helper()
	eventually(t, want, func() string { return m.ask(network, addr) })
}

func eventually(t *testing.T, want string, get func() string) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for got := get(); got != want; got = get() {
		if time.Now().After(deadline) {
			t.Fatalf("got %q, want %q", got, want)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// backendsSeen returns the names that answer a number of connections.
func (m machine) backendsSeen(addr string) map[string]bool {
	names := map[string]bool{}
	for range 60 {
		name, _, _ := strings.Cut(m.ask("tcp", addr), " sees")
		names[name] = true
	}
	return names
}
