package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"golang.org/x/sync/errgroup"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/agent"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/runtime/builtin"
	"github.com/proa-project/proa/internal/safefs"
	"github.com/proa-project/proa/internal/version"
)

// Node runs pods on this machine.
type Node struct {
	network *network.Network
	runtime *builtin.Runtime
	agent   *agent.Agent
}

// Check returns an error that says what to install, if a node needs anything.
func Check(Options) error { return builtin.Check() }

// Open claims the machine's pod network, and adopts the pods that an earlier
// node left in config.Dir.
func Open(ctx context.Context, config Config) (*Node, error) {
	n := &Node{}
	if err := n.open(ctx, config); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) open(ctx context.Context, config Config) error {
	dir := layout(config.Dir)
	addresses, err := config.addresses(config.Cluster.ClusterCIDRs)
	if err != nil {
		return err
	}
	agentClient, err := agent.NewClient(config.AgentAPI)
	if err != nil {
		return err
	}
	networkClient, err := newNetworkClient(config.NetworkAPI)
	if err != nil {
		return err
	}

	n.network, err = network.New(network.Config{
		NodeName:     config.Name,
		Client:       networkClient,
		Dir:          dir.network(),
		ClusterCIDRs: config.Cluster.ClusterCIDRs,
		ServiceCIDRs: config.Cluster.ServiceCIDRs,
		DNS:          config.Cluster.DNS,
		Domain:       config.Cluster.Domain,
		Log:          config.Log,
	})
	if err != nil {
		return err
	}
	n.runtime, err = builtin.Open(ctx, builtin.Config{
		Dir:        dir.runtime(),
		Images:     config.Images,
		Network:    n.network,
		Supervisor: config.Supervisor,
		Log:        config.Log,
	})
	if err != nil {
		return err
	}
	n.agent, err = agent.New(agent.Config{
		NodeName:      config.Name,
		Client:        agentClient,
		Runtime:       n.runtime,
		Dir:           dir.agent(),
		Addresses:     addresses,
		ClusterDNS:    []netip.Addr{config.Cluster.DNS},
		ClusterDomain: config.Cluster.Domain,
		Version:       version.Git,
		Log:           config.Log,
	})
	return err
}

func newNetworkClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType = apiruntime.ContentTypeProtobuf
	config.UserAgent = "kube-proxy" // the server derives the field manager's name from it
	return kubernetes.NewForConfig(config)
}

// Run runs the node until ctx ends or one of its halves fails. Call it once.
func (n *Node) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.network.Run(ctx) })
	group.Go(func() error { return n.agent.Run(ctx) })
	return group.Wait()
}

// Handler serves logs and exec, without authentication of its own.
func (n *Node) Handler() http.Handler { return n.agent.Handler() }

// Gateway waits for the address at which pods reach this machine.
func (n *Node) Gateway(ctx context.Context) (netip.Addr, error) { return n.network.Gateway(ctx) }

// Close leaves the pods running and connected. Run must have returned.
func (n *Node) Close() error {
	if n.network != nil {
		defer n.network.Close()
	}
	if n.runtime != nil {
		return n.runtime.Close()
	}
	return nil
}

// Reset kills the pods of the node in dir, which must not be running, and removes
// their cgroups, mounts and network. Their volumes on disk stay.
func Reset(ctx context.Context, dir string) error {
	l := layout(dir)
	if err := builtin.Reset(ctx, builtin.Config{Dir: l.runtime()}); err != nil {
		return fmt.Errorf("stop the pods: %w", err)
	}
	if err := safefs.UnmountAll(l.agent()); err != nil {
		return fmt.Errorf("unmount the pods' volumes: %w", err)
	}
	if err := network.Reset(ctx, l.network()); err != nil {
		return fmt.Errorf("remove the pod network: %w", err)
	}
	return nil
}
