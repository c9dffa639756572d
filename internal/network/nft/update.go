//go:build linux

package nft

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/proa-project/proa/internal/network/proxy"
)

// elementsPerMessage keeps a list of elements within netlink's 64 KiB attribute.
const elementsPerMessage = 256

// A layout is the form that a route takes in the table. The zero value stands
// for no route.
type layout struct {
	chain  string           // where the frontend leads
	picked []netip.AddrPort // its entries in the backends map
	sticky []netip.AddrPort // the backends in a chain of its own
}

func layoutOf(f proxy.Frontend, route *proxy.Route) layout {
	switch {
	case route == nil:
		return layout{}
	case len(route.Backends) == 0:
		return layout{chain: chainRefuse}
	case route.Affinity > 0:
		return layout{chain: stickyName(f), sticky: route.Backends}
	default:
		return layout{chain: pickerName(len(route.Backends)), picked: route.Backends}
	}
}

// update queues the commands for those changes that are of the table's family.
// A chain is made before anything leads to it, and deleted after nothing does.
func (t *table) update(changes proxy.Routes) error {
	var (
		frontends, backends, hairpins edits
		unusedChains                  []string
		unusedSets                    []*nftables.Set
		errs                          []error
	)
	for f, route := range changes {
		if familyOf(f.Addr.Addr()) != t.family {
			continue
		}
		from, to := layoutOf(f, t.routes[f]), layoutOf(f, route)
		if route == nil {
			delete(t.routes, f)
		} else {
			t.routes[f] = route
		}
		t.count(from, -1)
		t.count(to, +1)
		frontends.redirect(f, from.chain, to.chain)
		backends.renumber(f, from.picked, to.picked)

		// The sets of backends that stay are kept, and with them their clients.
		for _, backend := range without(to.sticky, from.sticky) {
			errs = append(errs, t.conn.AddSet(t.clients(f, backend), nil))
		}
		for _, backend := range without(from.sticky, to.sticky) {
			unusedSets = append(unusedSets, t.clients(f, backend))
		}
		if to.sticky != nil {
			t.conn.FlushChain(t.conn.AddChain(t.chain(to.chain)))
			t.addStickyRules(f, route)
		} else if from.sticky != nil {
			unusedChains = append(unusedChains, from.chain)
		}
	}

	needed, unneeded := t.pickerUsers.settle()
	for _, n := range needed {
		t.addPicker(n)
	}
	for _, n := range unneeded {
		unusedChains = append(unusedChains, pickerName(n))
	}
	arrived, left := t.hairpinUsers.settle()
	hairpins.add, hairpins.remove = hairpinElements(arrived), hairpinElements(left)

	errs = append(errs, t.edit(t.backends, backends), t.edit(t.hairpins, hairpins), t.edit(t.frontends, frontends))
	for _, name := range unusedChains {
		t.conn.FlushChain(t.chain(name))
		t.conn.DelChain(t.chain(name))
	}
	for _, set := range unusedSets {
		t.conn.DelSet(set)
	}
	return errors.Join(errs...)
}

// count records that a layout starts or stops using what routes share.
func (t *table) count(l layout, delta int) {
	if l.picked != nil {
		t.pickerUsers.add(len(l.picked), delta)
	}
	for _, backend := range slices.Concat(l.picked, l.sticky) {
		if t.ranges.Pods.Contains(backend.Addr()) && backend.Addr() != t.ranges.Gateway {
			t.hairpinUsers.add(backend.Addr(), delta)
		}
	}
}

func (t *table) edit(set *nftables.Set, e edits) error {
	var errs []error
	for elements := range slices.Chunk(e.remove, elementsPerMessage) {
		errs = append(errs, t.conn.SetDeleteElements(set, elements))
	}
	for elements := range slices.Chunk(e.add, elementsPerMessage) {
		errs = append(errs, t.conn.SetAddElements(set, elements))
	}
	return errors.Join(errs...)
}

// edits are changes to one set. An element changes by being in both lists.
type edits struct {
	remove, add []nftables.SetElement
}

func (e *edits) redirect(f proxy.Frontend, from, to string) {
	if from == to {
		return
	}
	if from != "" {
		e.remove = append(e.remove, nftables.SetElement{Key: frontendKey(f)})
	}
	if to != "" {
		e.add = append(e.add, nftables.SetElement{Key: frontendKey(f), VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: to}})
	}
}

func (e *edits) renumber(f proxy.Frontend, from, to []netip.AddrPort) {
	for i, backend := range from {
		if i >= len(to) || to[i] != backend {
			e.remove = append(e.remove, nftables.SetElement{Key: backendKey(f, i)})
		}
	}
	for i, backend := range to {
		if i >= len(from) || from[i] != backend {
			e.add = append(e.add, nftables.SetElement{Key: backendKey(f, i), Val: backendValue(backend)})
		}
	}
}

func hairpinElements(addrs []netip.Addr) []nftables.SetElement {
	elements := make([]nftables.SetElement, len(addrs))
	for i, addr := range addrs {
		elements[i].Key = slices.Repeat(addr.AsSlice(), 2)
	}
	return elements
}

// without returns the backends of a that b, which is sorted, lacks.
func without(a, b []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(a), func(backend netip.AddrPort) bool {
		_, found := slices.BinarySearchFunc(b, backend, netip.AddrPort.Compare)
		return found
	})
}

// A counter counts the users of shared things. Its zero value is ready for use.
type counter[K comparable] struct {
	users, pending map[K]int
}

func (c *counter[K]) add(key K, delta int) {
	if c.pending == nil {
		c.pending = map[K]int{}
	}
	c.pending[key] += delta
}

// settle returns what gained its first user, and what lost its last, since the
// previous call.
func (c *counter[K]) settle() (first, last []K) {
	if c.users == nil {
		c.users = map[K]int{}
	}
	for key, delta := range c.pending {
		before := c.users[key]
		c.users[key] += delta
		switch {
		case before == 0:
			first = append(first, key)
		case before+delta == 0:
			last = append(last, key)
			delete(c.users, key)
		}
	}
	c.pending = nil
	return first, last
}
