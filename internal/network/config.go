// Package network is the network half of a node: the pod network, Services and
// cluster DNS. It learns all it knows from the Kubernetes API, and works on
// Linux alone.
package network

import (
	"log/slog"
	"net/netip"

	"k8s.io/client-go/kubernetes"
)

// User is the identity under which the network uses the API.
const User = "system:kube-proxy"

// Config describes a node's network.
type Config struct {
	NodeName string
	// Client acts as User.
	Client kubernetes.Interface
	// Dir holds the network's files, and tells this node's links from another's.
	Dir string

	// ClusterCIDRs hold the pods of all nodes, and ServiceCIDRs the cluster IPs.
	// Each has at most one range per address family.
	ClusterCIDRs, ServiceCIDRs []netip.Prefix

	// DNS is the cluster IP at which pods find the resolver for Domain.
	DNS    netip.Addr
	Domain string
	// ResolvConf names the servers for all other names; /etc/resolv.conf if empty.
	ResolvConf string

	Log *slog.Logger
}
