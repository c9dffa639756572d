package node

import (
	"log/slog"
	"net/netip"

	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/agent"
	"github.com/proa-project/proa/internal/version"
)

// NewSimulated returns the agent of a node that runs no containers. It needs no
// privileges, no folder and no network. api acts as AgentUser in AgentGroup.
func NewSimulated(name string, api *rest.Config, log *slog.Logger) (*agent.Agent, error) {
	return NewScripted(name, api, nil, log)
}

// NewScripted is NewSimulated with a script that decides what pods do.
func NewScripted(name string, api *rest.Config, script agent.Script, log *slog.Logger) (*agent.Agent, error) {
	client, err := agent.NewClient(api)
	if err != nil {
		return nil, err
	}
	return agent.NewScripted(agent.Config{
		NodeName:  name,
		Client:    client,
		Addresses: []netip.Addr{loopback},
		Version:   version.Git,
		Log:       log,
	}, script)
}

// loopback is the address of a node that has no other.
var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
