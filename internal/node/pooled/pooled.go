// Package pooled makes the simulated nodes of node pools.
package pooled

import (
	"log/slog"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/agent"
	"github.com/proa-project/proa/internal/version"
)

// New returns the agent of a simulated node with the name, labels, taints and capacity of like.
func New(like *corev1.Node, api *rest.Config, log *slog.Logger) (*agent.Agent, error) {
	client, err := agent.NewClient(api)
	if err != nil {
		return nil, err
	}
	return agent.NewSimulated(agent.Config{
		NodeName: like.Name, Labels: like.Labels, Taints: like.Spec.Taints, Capacity: like.Status.Capacity,
		Client: client, Addresses: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, Version: version.Git, Log: log,
	})
}
