package roles

// forNetwork adds what the network half of a node reads beyond what kube-proxy
// does, whose name it has: the inputs of NetworkPolicy.
func (p *policy) forNetwork() {
	p.clusterRole("proa:network",
		allow("list watch", core, "namespaces pods"),
		allow("list watch", networking, "networkpolicies"))
	p.clusterBinding("proa:network", user("system:kube-proxy"))
}
