package apiserver

import (
	"encoding/json"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/apiserver/wire"
	"github.com/proa-project/proa/internal/auth/authz"
	"github.com/proa-project/proa/internal/history"
)

// asksForHistory reports whether the call is a GET of a stored object that wants its history instead.
func (c *call) asksForHistory() bool {
	return c.info.Verb == "get" && c.route != nil && c.route.subresource == "" && c.route.servesKind() && c.query.Get(history.Param) == "true"
}

func (c *call) sendHistory() error {
	kind := c.route.kind
	switch {
	case c.History == nil:
		return apierrors.NewBadRequest("this server keeps no history: it has no data folder, or --history-max-age or --history-max-size is 0")
	case !history.Covers(kind.Storage):
		return apierrors.NewBadRequest("no history is kept of " + kind.Plural)
	}
	snapshot := c.store.Snapshot()
	query := history.Query{Resource: kind.Storage, Key: c.key(), Status: c.query.Get(history.StatusParam) == "true"}
	// A right within a namespace is one to that namespace, not to all that have had its name.
	everywhere := authz.Access{User: c.user, Verb: "get", Group: c.info.APIGroup, Resource: c.info.Resource}
	if kind.Namespaced {
		everywhere.Name = c.info.Name
	}
	if c.query.Get(history.TenantParam) == "true" || !authz.Allowed(snapshot, everywhere) {
		query.Within = c.info.Namespace
	}
	answer, err := c.History.Read(c.ctx, query, snapshot)
	if err != nil {
		return err
	}
	if c.OthersHistory != nil && c.query.Get(history.LocalParam) != "true" {
		params := url.Values{history.LocalParam: {"true"}, history.StatusParam: {c.query.Get(history.StatusParam)}}
		if query.Within != "" {
			params.Set(history.TenantParam, "true")
		}
		answer.Add(c.OthersHistory(c.ctx, c.r.URL.Path, params))
	}
	data, err := json.Marshal(answer)
	if err == nil {
		c.send(http.StatusOK, string(wire.JSON), data)
	}
	return err
}
