//go:build linux

package nft

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/proa-project/proa/internal/network/proxy"
	"github.com/proa-project/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var testRanges = []Ranges{
	{netip.MustParseAddr("10.244.0.1"), netip.MustParsePrefix("10.244.0.0/24"), netip.MustParsePrefix("10.244.0.0/14"), netip.MustParsePrefix("10.96.0.0/16")},
	{netip.MustParseAddr("fd00:244::1"), netip.MustParsePrefix("fd00:244::/64"), netip.MustParsePrefix("fd00:244::/48"), netip.MustParsePrefix("fd00:96::/112")},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// kernelState lists the chains, rules, sets and elements that the kernel holds.
func kernelState(conn *nftables.Conn) []string {
	var lines []string
	for _, chain := range must(conn.ListChains()) {
		lines = append(lines, fmt.Sprintln(chain.Table.Family, "chain", chain.Name))
		for i, rule := range must(conn.GetRules(chain.Table, chain)) {
			lines = append(lines, fmt.Sprintln(chain.Table.Family, "rule", chain.Name, i, string(must(json.Marshal(rule.Exprs)))))
		}
	}
	for _, table := range must(conn.ListTables()) {
		for _, set := range must(conn.GetSets(table)) {
			lines = append(lines, fmt.Sprintln(table.Family, "set", set.Name))
			for _, element := range must(conn.GetSetElements(set)) {
				lines = append(lines, fmt.Sprintf("%d element %s %x %x\n", table.Family, set.Name, element.Key, element.Val))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func drawChanges(t *rapid.T) proxy.Routes {
	changes := proxy.Routes{}
	for range rapid.IntRange(1, 4).Draw(t, "changes") {
		frontend := proxy.Frontend{
			Addr:     netip.MustParseAddrPort(rapid.SampledFrom([]string{"10.96.0.5:80", "10.96.0.6:80", "[fd00:96::5]:80"}).Draw(t, "frontend")),
			Protocol: rapid.SampledFrom([]corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolSCTP}).Draw(t, "protocol"),
		}
		if changes[frontend] = nil; rapid.IntRange(0, 4).Draw(t, "keep") == 0 {
			continue
		}
		backends := []string{"10.244.0.2:80", "10.244.0.2:81", "10.244.0.3:80", "10.244.1.2:80"}
		if frontend.Addr.Addr().Is6() {
			backends = []string{"[fd00:244::2]:80", "[fd00:244:0:1::2]:80"}
		}
		route := &proxy.Route{Affinity: rapid.SampledFrom([]time.Duration{0, 0, time.Minute, time.Hour}).Draw(t, "affinity")}
		for _, backend := range backends {
			if rapid.Bool().Draw(t, backend) {
				route.Backends = append(route.Backends, netip.MustParseAddrPort(backend))
			}
		}
		changes[frontend] = route
	}
	return changes
}

func TestUpdatesLeaveWhatAnInstallWould(t *testing.T) {
	testenv.RequireRoot(t)
	conn := must(nftables.New(nftables.AsLasting()))
	defer func() { _ = conn.CloseLasting() }()

	routes := proxy.Routes{}
	rules := must(Install(testRanges, routes))
	defer func() { rules.Close() }()
	changes := rapid.Custom(drawChanges)
	for seed := range 200 {
		change := changes.Example(seed)
		if err := rules.Update(change); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		maps.Copy(routes, change)
		maps.DeleteFunc(routes, func(_ proxy.Frontend, route *proxy.Route) bool { return route == nil })
		if seed%5 != 4 {
			continue
		}
		got := kernelState(conn)
		rules.Close()
		rules = must(Install(testRanges, routes))
		if want := kernelState(conn); !slices.Equal(got, want) {
			t.Fatalf("after seed %d the kernel holds\n%s\nwant\n%s", seed, got, want)
		}
	}
}

func TestInstallsManyRoutesAtOnce(t *testing.T) {
	testenv.RequireRoot(t)
	const count = 10_000
	routes := proxy.Routes{}
	for addr := testRanges[0].Services.Addr(); len(routes) < count; addr = addr.Next() {
		backend := netip.AddrPortFrom(netip.MustParseAddr("10.244.0.2"), uint16(1+len(routes)))
		routes[proxy.Frontend{Addr: netip.AddrPortFrom(addr, 80), Protocol: corev1.ProtocolTCP}] = &proxy.Route{Backends: []netip.AddrPort{backend}}
	}
	rules := must(Install(testRanges, routes))
	defer rules.Close()

	conn := must(nftables.New())
	// A listing may repeat elements while the kernel resizes the set.
	keys := map[string]bool{}
	for range 10 {
		for _, element := range must(conn.GetSetElements(rules.tables[0].backends)) {
			keys[string(element.Key)] = true
		}
		if len(keys) == count {
			return
		}
	}
	t.Errorf("the kernel holds %d backends, want %d", len(keys), count)
}
