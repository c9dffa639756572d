package authz

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/store"
)

// DefaultPolicy returns the roles and bindings that every cluster starts with.
func DefaultPolicy() []store.Object {
	const read = "get list watch"
	health := "/healthz /livez /readyz /version /version/"
	everyone, anyone := group(user.AllAuthenticated), group(user.AllUnauthenticated)
	return []store.Object{
		clusterRole("cluster-admin", allow("*", "*", "*"), allowPaths("*", "*")),
		clusterBinding("cluster-admin", group(user.SystemPrivilegedGroup)),

		clusterRole("system:public-info-viewer", allowPaths("get", health)),
		clusterBinding("system:public-info-viewer", everyone, anyone),

		clusterRole("system:discovery", allowPaths("get", "/api /api/* /apis /apis/* /openapi /openapi/* "+health)),
		clusterBinding("system:discovery", everyone),

		clusterRole("system:node-proxier",
			allow(read, "", "nodes services"),
			allow(read, "discovery.k8s.io", "endpointslices"),
			allow("create patch update", "", "events")),
		clusterBinding("system:node-proxier", rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.KubeProxy}),
	}
}

// allow grants verbs on resources of a group. Both are lists separated by spaces.
func allow(verbs, apiGroup, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{apiGroup}, Resources: strings.Fields(resources)}
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: defaultMetadata(name), Rules: rules}
}

func clusterBinding(role string, subjects ...rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: defaultMetadata(role),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   subjects,
	}
}

func defaultMetadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}
