package apiserver

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/apiserver/wire"
)

func (s *Server) serveDiscovery() {
	for _, pattern := range []string{"/api", "/apis", "/apis/{group}", "/api/{version}", "/apis/{group}/{version}"} {
		s.paths.Handle("GET "+pattern, handlerFunc((*call).discover))
		s.paths.Handle("GET "+pattern+"/{$}", handlerFunc((*call).discover))
	}
}

func (c *call) discover() (err error) {
	aggregated := discoveryv2.SchemeGroupVersion.WithKind("APIGroupDiscoveryList")
	if c.format, err = wire.Negotiate(c.r.Header.Get("Accept"), aggregated); err != nil {
		return err
	}
	parts := strings.Split(strings.Trim(c.r.URL.Path, "/"), "/")
	core := parts[0] == "api"
	if core {
		parts = slices.Insert(parts, 1, "")
	}
	groups := slices.DeleteFunc(c.routes.groups(), func(g apiGroup) bool {
		return (g.name == "") != core || (len(parts) > 1 && g.name != parts[1])
	})
	reply := func(kind string, document runtime.Object) error {
		return c.replyAs(http.StatusOK, schema.GroupVersionKind{Version: "v1", Kind: kind}, document)
	}
	switch {
	case len(parts) > 1 && len(groups) == 0:
		return errNoSuchPath()
	case len(parts) == 3:
		for _, version := range groups[0].versions {
			if version.Version == parts[2] {
				return reply("APIResourceList", version.resourceList())
			}
		}
		return errNoSuchPath()
	case len(parts) == 2 && !core:
		return reply("APIGroup", groups[0].legacy())
	case c.format.As == aggregated:
		return c.replyAggregated(aggregated, groups)
	case core:
		local, _ := c.ctx.Value(http.LocalAddrContextKey).(net.Addr)
		return reply("APIVersions", &metav1.APIVersions{
			Versions:                   []string{"v1"},
			ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: fmt.Sprint(local)}},
		})
	}
	list := &metav1.APIGroupList{}
	for _, group := range groups {
		list.Groups = append(list.Groups, *group.legacy())
	}
	return reply("APIGroupList", list)
}

func (c *call) replyAggregated(gvk schema.GroupVersionKind, groups []apiGroup) error {
	list := &discoveryv2.APIGroupDiscoveryList{}
	for _, group := range groups {
		list.Items = append(list.Items, group.aggregated())
	}
	data, err := c.format.Encoding.Encode(gvk, list)
	if err == nil {
		c.sendTagged(fmt.Sprintf("%s;g=%s;v=%s;as=%s", c.format.Encoding, gvk.Group, gvk.Version, gvk.Kind), fmt.Sprintf("%X", sha256.Sum256(data)), data)
	}
	return err
}

// sendTagged sends a document, unless the client says that it has this version of it.
func (c *call) sendTagged(contentType, version string, data []byte) {
	tag := `"` + version + `"`
	c.w.Header().Set("Etag", tag)
	c.w.Header().Set("Vary", "Accept")
	if c.r.Header.Get("If-None-Match") == tag {
		c.w.WriteHeader(http.StatusNotModified)
		return
	}
	c.send(http.StatusOK, contentType, data)
}

// apiGroup is a group's routes by version, the preferred one first.
type apiGroup struct {
	name     string
	versions []apiVersion
}

type apiVersion struct {
	schema.GroupVersion
	routes []*route // sorted, so a resource comes just before its subresources
}

func (rs *routes) groups() (groups []apiGroup) {
	for _, r := range rs.all {
		g := slices.IndexFunc(groups, func(g apiGroup) bool { return g.name == r.Group })
		if g < 0 {
			g, groups = len(groups), append(groups, apiGroup{name: r.Group})
		}
		versions := groups[g].versions
		v := slices.IndexFunc(versions, func(v apiVersion) bool { return v.Version == r.Version })
		if v < 0 {
			v, versions = len(versions), append(versions, apiVersion{GroupVersion: r.GroupVersion()})
		}
		i, _ := slices.BinarySearchFunc(versions[v].routes, r, func(a, b *route) int { return strings.Compare(a.name(), b.name()) })
		versions[v].routes = slices.Insert(versions[v].routes, i, r)
		groups[g].versions = versions
	}
	return groups
}

// name returns the route as RBAC and discovery spell it, such as "pods/log".
func (r *route) name() string {
	if r.subresource == "" {
		return r.Resource
	}
	return r.Resource + "/" + r.subresource
}

func (r *route) describe() metav1.APIResource {
	resource := metav1.APIResource{Name: r.name(), Namespaced: r.namespaced, Kind: r.gvk.Kind, Verbs: r.verbs.names()}
	if r.gvk.GroupVersion() != r.GroupVersion() {
		resource.Group, resource.Version = r.gvk.Group, r.gvk.Version
	}
	if r.subresource != "" {
		return resource
	}
	resource.SingularName, resource.ShortNames = strings.ToLower(r.gvk.Kind), r.shortNames
	if custom := r.custom(); custom != nil {
		resource.SingularName = custom.Singular
	}
	if r.servesKind() {
		stored := r.kind.Stored().GroupVersionKind()
		hash := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
		resource.StorageVersionHash, resource.Categories = base64.StdEncoding.EncodeToString(hash[:8]), r.kind.Categories
	}
	return resource
}

func (v apiVersion) resourceList() *metav1.APIResourceList {
	list := &metav1.APIResourceList{GroupVersion: v.String()}
	for _, r := range v.routes {
		list.APIResources = append(list.APIResources, r.describe())
	}
	return list
}

func (g apiGroup) legacy() *metav1.APIGroup {
	group := &metav1.APIGroup{Name: g.name}
	for _, version := range g.versions {
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: version.String(), Version: version.Version})
	}
	group.PreferredVersion = group.Versions[0]
	return group
}

func (g apiGroup) aggregated() discoveryv2.APIGroupDiscovery {
	group := discoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: g.name}}
	for _, version := range g.versions {
		var resources []discoveryv2.APIResourceDiscovery
		for _, r := range version.routes {
			d := r.describe()
			kind := &metav1.GroupVersionKind{Group: d.Group, Version: d.Version, Kind: d.Kind}
			if r.subresource != "" {
				parent := &resources[len(resources)-1]
				parent.Subresources = append(parent.Subresources, discoveryv2.APISubresourceDiscovery{Subresource: r.subresource, ResponseKind: kind, Verbs: d.Verbs})
				continue
			}
			scope := discoveryv2.ScopeCluster
			if r.namespaced {
				scope = discoveryv2.ScopeNamespace
			}
			resources = append(resources, discoveryv2.APIResourceDiscovery{
				Resource: d.Name, ResponseKind: kind, Scope: scope, SingularResource: d.SingularName,
				Verbs: d.Verbs, ShortNames: d.ShortNames, Categories: d.Categories,
			})
		}
		group.Versions = append(group.Versions, discoveryv2.APIVersionDiscovery{
			Version: version.Version, Resources: resources, Freshness: discoveryv2.DiscoveryFreshnessCurrent,
		})
	}
	return group
}
