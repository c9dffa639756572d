package authz

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/store"
)

// NodeUserPrefix, followed by a node's name, is that node's user name.
const NodeUserPrefix = "system:node:"

// NodeOf returns the name of the node that a user is.
func NodeOf(who user.Info) (node string, ok bool) {
	node, ok = strings.CutPrefix(who.GetName(), NodeUserPrefix)
	return node, ok && node != "" && slices.Contains(who.GetGroups(), user.NodesGroup)
}

// nodeMay grants a node what it needs to run its own pods. A write whose
// object decides the matter is granted here and narrowed by admission.
func nodeMay(snapshot *store.Snapshot, node string, a Access) bool {
	is := func(verbs ...string) bool { return slices.Contains(verbs, a.Verb) }
	reads := is("get", "list", "watch")
	ownPod := func(uses func(*corev1.Pod) bool) bool {
		if a.Namespace == "" || a.Name == "" {
			return false
		}
		for pod := range store.Find[*corev1.Pod](snapshot, a.Namespace, store.ByNode, node) {
			if uses(pod) {
				return true
			}
		}
		return false
	}
	// The name of an object being created is in the body, so admission checks it.
	ownOrNew := is("create") || a.Name == node

	switch a.Group + "/" + a.FullResource() {
	case "/nodes":
		return ownOrNew && (reads || is("create", "update", "patch"))
	case "/nodes/status":
		return a.Name == node && is("update", "patch")
	case "coordination.k8s.io/leases":
		return a.Namespace == corev1.NamespaceNodeLease && ownOrNew && is("get", "create", "update", "patch", "delete")
	case "/pods":
		return is("create", "delete") || (reads && (a.Node == node || ownPod(func(pod *corev1.Pod) bool { return pod.Name == a.Name })))
	case "/pods/status":
		return is("update", "patch")
	case "/pods/eviction":
		return is("create")
	case "/secrets":
		return reads && ownPod(func(pod *corev1.Pod) bool { return slices.Contains(ReferencesOf(pod).Secrets, a.Name) })
	case "/configmaps":
		return reads && ownPod(func(pod *corev1.Pod) bool { return slices.Contains(ReferencesOf(pod).ConfigMaps, a.Name) })
	case "/serviceaccounts":
		return is("get") && ownPod(func(pod *corev1.Pod) bool { return pod.Spec.ServiceAccountName == a.Name })
	case "/serviceaccounts/token":
		return is("create") && ownPod(func(pod *corev1.Pod) bool { return pod.Spec.ServiceAccountName == a.Name })
	case "/services":
		return reads
	case "/events", "events.k8s.io/events":
		return is("create", "update", "patch")
	}
	return false
}
