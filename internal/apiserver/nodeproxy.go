package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxNodeError bounds how much of a node's refusal is passed on.
const maxNodeError = 4 << 10

// nodeTransport takes the host of a URL to be the name of a node.
func (s *Server) nodeTransport() *http.Transport {
	return &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			node, _, err := net.SplitHostPort(address)
			if err != nil {
				return nil, err
			}
			return s.DialNode(ctx, node)
		},
	}
}

// forward hands the call, with any protocol upgrade, to the agent of a node.
func (c *call) forward(node, path string, query url.Values) {
	proxy := httputil.ReverseProxy{
		Transport:     c.nodes,
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: node, Path: path, RawQuery: query.Encode()}
			r.Out.Host = node
			for name := range r.Out.Header { // a node must never learn the user's credentials
				if name == "Authorization" || name == "Cookie" || strings.HasPrefix(name, "Impersonate-") {
					r.Out.Header.Del(name)
				}
			}
		},
		ModifyResponse: nodeRefusal,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if status := apierrors.APIStatus(nil); !errors.As(err, &status) {
				err = apierrors.NewServiceUnavailable(fmt.Sprintf("error reaching node %q: %v", node, err))
			}
			c.fail(err)
		},
	}
	proxy.ServeHTTP(c.w, c.r)
}

// nodeRefusal turns any answer of a node but a success into a Status. In
// particular, a node cannot redirect the client.
func nodeRefusal(response *http.Response) error {
	if response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxNodeError))
	status := metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError,
		Message: strings.TrimSpace(string(text)),
	}
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		status.Code, status.Reason = http.StatusBadRequest, metav1.StatusReasonBadRequest
	case http.StatusNotFound:
		status.Code, status.Reason = http.StatusNotFound, metav1.StatusReasonNotFound
	}
	return &apierrors.StatusError{ErrStatus: status}
}
