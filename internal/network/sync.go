//go:build linux

package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/network/proxy"
)

const firstRetry, lastRetry = 100 * time.Millisecond, 30 * time.Second

// A syncer carries changes from the view to the kernel. Those that arrive during
// one transaction share the next.
type syncer struct {
	config Config
	view   *view
	ranges []nft.Ranges
	fixed  proxy.Routes
	clock  clock.Clock
	warn   func(*corev1.Service, string)

	addresses []netip.Addr // the node's, as table knows them
	table     *proxy.Table
	rules     *nft.Ruleset // nil if the kernel may differ from table
	warned    map[catalog.Key]warnings
}

// warnings are what a Service has been told.
type warnings struct {
	uid      types.UID
	messages []string
}

// run closes ready after the first transaction. If that one fails, the kernel
// lacks something and run gives up; later failures are retried.
func (s *syncer) run(ctx context.Context, ready chan<- struct{}) error {
	s.warned = map[catalog.Key]warnings{}
	defer s.forgetRules()
	if err := s.sync(); err != nil {
		return fmt.Errorf("%w (a node needs Linux 5.10 or later, with nftables and NAT)", err)
	}
	close(ready)

	var retry <-chan time.Time
	for delay := firstRetry; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-retry:
		case <-s.view.catalog.Changed():
		case <-s.view.nodeChanged:
			if err := s.checkPodCIDRs(); err != nil {
				return err
			}
		}
		if err := s.sync(); err != nil {
			s.config.Log.Error("Services are out of date on this node", "err", err, "retry", delay)
			retry, delay = s.clock.After(delay), min(2*delay, lastRetry)
		} else {
			retry, delay = nil, firstRetry
		}
	}
}

// checkPodCIDRs fails if the Node was made again with another range, which the
// old one's next owner would then share with this node's pods.
func (s *syncer) checkPodCIDRs() error {
	now := s.view.node().podCIDRs
	if !slices.EqualFunc(s.ranges, now, func(r nft.Ranges, cidr netip.Prefix) bool { return r.Pods == cidr }) {
		return fmt.Errorf("the pod range of node %s changed to %v: start Proa again, and delete the node's pods", s.config.NodeName, now)
	}
	return nil
}

func (s *syncer) sync() error {
	entries := s.view.catalog.TakeChanges()
	if addresses := s.view.node().addresses; s.table == nil || !slices.Equal(addresses, s.addresses) {
		s.addresses = addresses
		s.table = proxy.NewTable(proxy.Node{Name: s.config.NodeName, Addresses: addresses}, s.config.ServiceCIDRs, s.fixed)
		s.forgetRules()
		for _, key := range s.view.catalog.ServiceKeys() {
			entries[key] = s.view.catalog.Get(key)
		}
	}
	for key, entry := range entries {
		s.warnOnce(key, entry.Service)
	}
	changes := s.table.Update(entries)

	if s.rules != nil {
		err := s.rules.Update(changes)
		if err == nil {
			s.clearFlows(changes)
			return nil
		}
		s.config.Log.Warn("Installing the Service rules again, as something else may have changed them", "err", err)
		s.forgetRules()
	}
	rules, err := nft.Install(s.ranges, s.table.Routes())
	if err != nil {
		return err
	}
	s.rules = rules
	s.clearFlows(s.table.Routes(), s.config.ServiceCIDRs...)
	return nil
}

func (s *syncer) clearFlows(routes proxy.Routes, whole ...netip.Prefix) {
	if err := nft.ClearStaleFlows(routes, whole...); err != nil {
		s.config.Log.Warn("UDP clients may keep sending to former endpoints", "err", err)
	}
}

func (s *syncer) forgetRules() {
	if s.rules != nil {
		s.rules.Close()
		s.rules = nil
	}
}

func (s *syncer) warnOnce(key catalog.Key, service *corev1.Service) {
	messages := proxy.Unsupported(service)
	if len(messages) == 0 {
		delete(s.warned, key)
		return
	}
	before := s.warned[key]
	for _, message := range messages {
		if before.uid != service.UID || !slices.Contains(before.messages, message) {
			s.warn(service, message)
		}
	}
	s.warned[key] = warnings{service.UID, messages}
}
