package node

import (
	"log/slog"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/agent"
	agentnode "github.com/proa-project/proa/internal/agent/node"
	"github.com/proa-project/proa/internal/join"
	"github.com/proa-project/proa/internal/version"
)

// Simulation describes a node that runs no containers. It needs no privileges,
// no folder and no network.
type Simulation struct {
	Name string
	// API acts as AgentUser in AgentGroup.
	API     *rest.Config
	Cluster join.Settings
	// Script, if set, decides what pods do.
	Script agent.Script

	Labels   map[string]string
	Taints   []corev1.Taint
	Capacity corev1.ResourceList
	Log      *slog.Logger
}

// Agent returns the node's agent.
func (s Simulation) Agent() (*agent.Agent, error) {
	client, err := agent.NewClient(s.API)
	if err != nil {
		return nil, err
	}
	return agent.NewScripted(agent.Config{
		NodeName: s.Name, Client: client, Addresses: []netip.Addr{loopback}, Version: version.Git, Log: s.Log,
		Labels: s.Labels, Taints: s.Taints, Capacity: s.Capacity, Cloud: agentnode.Cloud{External: s.Cluster.ExternalCloud},
	}, s.Script)
}

// loopback is the address of a node that has no other.
var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
