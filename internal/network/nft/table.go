//go:build linux

package nft

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/network/proxy"
)

const (
	tableName     = "proa"
	chainServices = "services"
	chainRefuse   = "refuse"

	// maxStickyClients bounds the clients that one backend remembers.
	maxStickyClients = 1 << 16
)

// Ranges are the address ranges of one family.
type Ranges struct {
	Gateway  netip.Addr   // the node's own address in Pods
	Pods     netip.Prefix // this node's pods
	Cluster  netip.Prefix // the pods of all nodes
	Services netip.Prefix // cluster IPs; invalid if the family has none
}

// A table is one family's table, with a record of what the kernel holds once
// the commands queued on conn are committed.
type table struct {
	family
	conn   *nftables.Conn
	ranges Ranges
	handle *nftables.Table

	frontends *nftables.Set // frontend to chain
	backends  *nftables.Set // frontend and number to backend
	hairpins  *nftables.Set // the address of each backend that is a local pod, twice

	routes       proxy.Routes
	pickerUsers  counter[int]
	hairpinUsers counter[netip.Addr]
}

// newTable queues the replacement of a family's table by one without routes.
func newTable(conn *nftables.Conn, ranges Ranges) (*table, error) {
	f := familyOf(ranges.Pods.Addr())
	t := &table{family: f, conn: conn, ranges: ranges, routes: proxy.Routes{}}
	t.handle = conn.AddTable(deleteTable(conn, f))

	concat := nftables.MustConcatSetType
	t.frontends = t.set("frontends", concat(f.addrType, nftables.TypeInetProto, nftables.TypeInetService))
	t.frontends.IsMap, t.frontends.DataType = true, nftables.TypeVerdict
	// The number is typed as a mark, since nft cannot print a bare integer in a key.
	t.backends = t.set("backends", concat(f.addrType, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeMark))
	t.backends.IsMap, t.backends.DataType = true, concat(f.addrType, nftables.TypeInetService)
	t.hairpins = t.set("hairpins", concat(f.addrType, f.addrType))
	for _, set := range []*nftables.Set{t.frontends, t.backends, t.hairpins} {
		if err := conn.AddSet(set, nil); err != nil {
			return nil, fmt.Errorf("add set %s: %w", set.Name, err)
		}
	}
	t.addDispatch()
	t.addMasquerade()
	return t, nil
}

// deleteTable queues the removal of a family's table, whether it exists or not.
func deleteTable(conn *nftables.Conn, f family) *nftables.Table {
	handle := conn.AddTable(&nftables.Table{Name: tableName, Family: f.id})
	conn.DelTable(handle)
	return handle
}

// addDispatch sends new connections to their frontend's chain. Refusing them in
// a NAT chain too spares every later packet a filter chain, and leaves no
// conntrack entry behind.
func (t *table) addDispatch() {
	refuse := t.conn.AddChain(t.chain(chainRefuse))
	t.rule(refuse, isTCP(), clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	t.rule(refuse, clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: t.portUnreachable}})

	services := t.conn.AddChain(t.chain(chainServices))
	t.rule(services, t.loadFrontend(), lookUp(t.frontends, unix.NFT_REG_VERDICT))
	if t.ranges.Services.IsValid() {
		t.rule(services, t.inside(t.dest, t.ranges.Services), verdict(expr.VerdictGoto, chainRefuse))
	}

	t.rule(t.addHook("prerouting", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest), verdict(expr.VerdictJump, chainServices))
	t.rule(t.addHook("output", nftables.ChainHookOutput, nftables.ChainPriorityNATDest), verdict(expr.VerdictJump, chainServices))
}

// addMasquerade hides a connection's source only where its replies would not
// otherwise come back through this node.
func (t *table) addMasquerade() {
	chain := t.addHook("postrouting", nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	pods := t.ranges.Pods

	// A pod to the world, or to a Service whose backend is there. The mark goes
	// first, lest a tunnel's outer packet inherit it.
	t.rule(chain, t.inside(t.source, pods), t.outside(t.dest, t.ranges.Cluster), setMark(0), masquerade())
	t.rule(chain, unmarked(), verdict(expr.VerdictReturn, ""))
	t.rule(chain, setMark(0))
	// A pod to itself.
	t.rule(chain, t.loadAddr(t.source, reg), t.loadAddr(t.dest, t.afterAddr()), in(t.hairpins), t.snatTo(t.ranges.Gateway))
	// A client elsewhere to a backend elsewhere.
	t.rule(chain, t.outside(t.source, pods), t.outside(t.dest, pods), masquerade())
}

func pickerName(backends int) string { return fmt.Sprintf("pick-%d", backends) }

func (t *table) addPicker(backends int) {
	chain := t.conn.AddChain(t.chain(pickerName(backends)))
	t.rule(chain, setMark(serviceMark))
	t.rule(chain, t.loadFrontend(), random(backends, t.afterAddr()+2), lookUp(t.backends, reg), t.dnat())
	// Only a packet that races with a commit gets here. Its sender will try again.
	t.rule(chain, verdict(expr.VerdictDrop, ""))
}

func stickyName(f proxy.Frontend) string {
	return "sticky-" + strings.ToLower(string(f.Protocol)) + "-" + identifier(f.Addr)
}

// clients is the set of a frontend's clients that stick to one backend.
func (t *table) clients(f proxy.Frontend, backend netip.AddrPort) *nftables.Set {
	set := t.set(stickyName(f)+"-"+identifier(backend), t.addrType)
	set.Dynamic, set.HasTimeout, set.Size = true, true, maxStickyClients
	return set
}

// addStickyRules fills the chain of a route with affinity.
func (t *table) addStickyRules(f proxy.Frontend, route *proxy.Route) {
	chain := t.chain(stickyName(f))
	t.rule(chain, setMark(serviceMark))
	for _, backend := range route.Backends {
		clients := t.clients(f, backend)
		t.rule(chain, t.loadAddr(t.source, reg), in(clients), t.remember(clients, route.Affinity), t.dnatTo(backend))
	}
	for i, backend := range route.Backends {
		t.rule(chain, oneIn(len(route.Backends)-i), t.remember(t.clients(f, backend), route.Affinity), t.dnatTo(backend))
	}
	// A client that finds no room in a set is served all the same.
	t.rule(chain, t.dnatTo(route.Backends[0]))
}

// identifier spells an address with characters that nft accepts in a name.
func identifier(addr netip.AddrPort) string {
	return fmt.Sprintf("%s-%d", strings.ReplaceAll(addr.Addr().String(), ":", "_"), addr.Port())
}

func (t *table) chain(name string) *nftables.Chain {
	return &nftables.Chain{Table: t.handle, Name: name}
}

func (t *table) addHook(name string, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
	return t.conn.AddChain(&nftables.Chain{Table: t.handle, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: priority})
}

// set describes a set. Sets are found by name; the ID only keeps the library
// from drawing one from its unguarded global counter.
func (t *table) set(name string, key nftables.SetDatatype) *nftables.Set {
	return &nftables.Set{Table: t.handle, ID: 1, Name: name, KeyType: key}
}

func (t *table) rule(chain *nftables.Chain, clauses ...clause) {
	t.conn.AddRule(&nftables.Rule{Table: t.handle, Chain: chain, Exprs: slices.Concat(clauses...)})
}
