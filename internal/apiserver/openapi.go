package apiserver

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"

	gnosticv2 "github.com/google/gnostic-models/openapiv2"
	gnosticv3 "github.com/google/gnostic-models/openapiv3"
	"google.golang.org/protobuf/proto"

	"github.com/proa-project/proa/internal/apischema"
	"github.com/proa-project/proa/internal/apiserver/openapi"
	"github.com/proa-project/proa/internal/apiserver/wire"
)

// openAPIDocument is built when it is first asked for.
type openAPIDocument struct {
	json, protobuf func() (taggedBytes, error)
	protobufType   string
}

type taggedBytes struct {
	data []byte
	hash string
}

func (s *Server) serveOpenAPI() {
	var all []openapi.Resource
	documents := map[string]*openAPIDocument{}
	for _, group := range s.routes.groups() {
		for _, version := range group.versions {
			resources := version.openAPIResources()
			all = append(all, resources...)
			path := openapi.Path(version.GroupVersion)
			documents[path] = newOpenAPIDocument(apischema.V3, resources, "v3", gnosticv3.ParseDocument)
			s.paths.Handle("GET /openapi/v3/"+path, handlerFunc(documents[path].serve))
		}
	}
	s.paths.Handle("GET /openapi/v2", handlerFunc(newOpenAPIDocument(apischema.V2, all, "v2", gnosticv2.ParseDocument).serve))

	index := sync.OnceValues(func() (taggedBytes, error) { return openAPIIndex(documents) })
	s.paths.Handle("GET /openapi/v3", handlerFunc(func(c *call) error {
		built, err := index()
		if err == nil {
			c.sendTagged(string(wire.JSON), built.hash, built.data)
		}
		return err
	}))
}

func (v apiVersion) openAPIResources() (resources []openapi.Resource) {
	var parent string
	for _, r := range v.routes {
		if r.subresource == "" {
			parent = r.gvk.Kind
		}
		resources = append(resources, openapi.Resource{
			GroupVersionResource: r.GroupVersionResource, Subresource: r.subresource, Namespaced: r.namespaced,
			Verbs: r.verbs.names(), Parent: parent, Kind: r.gvk, Model: r.model,
		})
	}
	return resources
}

func newOpenAPIDocument[D proto.Message](version apischema.Version, resources []openapi.Resource, name string, parse func([]byte) (D, error)) *openAPIDocument {
	d := &openAPIDocument{protobufType: "application/com.github.proto-openapi.spec." + name + ".v1.0+protobuf"}
	d.json = sync.OnceValues(func() (taggedBytes, error) { return tag(openapi.Build(version, resources)) })
	d.protobuf = sync.OnceValues(func() (taggedBytes, error) {
		text, err := d.json()
		if err != nil {
			return taggedBytes{}, err
		}
		parsed, err := parse(text.data)
		if err != nil {
			return taggedBytes{}, err
		}
		return tag(proto.Marshal(parsed))
	})
	return d
}

func (d *openAPIDocument) serve(c *call) error {
	build, contentType := d.json, string(wire.JSON)
	if strings.Contains(c.r.Header.Get("Accept"), "proto-openapi") {
		build, contentType = d.protobuf, d.protobufType
	}
	built, err := build()
	if err != nil {
		return err
	}
	if c.query.Get("hash") == built.hash {
		c.w.Header().Set("Cache-Control", "public, immutable")
		c.w.Header().Set("Expires", c.Clock.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat))
	}
	c.sendTagged(contentType, built.hash, built.data)
	return nil
}

// openAPIIndex lists the v3 documents, each with a hash that lets clients cache it for good.
func openAPIIndex(documents map[string]*openAPIDocument) (taggedBytes, error) {
	type location struct {
		URL string `json:"serverRelativeURL"`
	}
	index := struct {
		Paths map[string]location `json:"paths"`
	}{map[string]location{}}
	for path, document := range documents {
		built, err := document.json()
		if err != nil {
			return taggedBytes{}, err
		}
		index.Paths[path] = location{"/openapi/v3/" + path + "?hash=" + built.hash}
	}
	return tag(json.Marshal(index))
}

func tag(data []byte, err error) (taggedBytes, error) {
	return taggedBytes{data, fmt.Sprintf("%X", sha256.Sum256(data))}, err
}
