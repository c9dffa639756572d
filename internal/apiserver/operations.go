package apiserver

import (
	"encoding/json"
	"net/http"
	"net/http/pprof"
	"runtime"

	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/proa-project/proa/internal/apiserver/wire"
	"github.com/proa-project/proa/internal/version"
)

// serveOperations adds the paths by which a server is run, as opposed to used.
func (s *Server) serveOperations() {
	// The server listens only once its store is loaded, so to answer is to be well.
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		s.paths.Handle("GET "+path, handlerFunc(func(c *call) error {
			c.send(http.StatusOK, "text/plain; charset=utf-8", []byte("ok"))
			return nil
		}))
	}
	s.paths.Handle("GET /version", handlerFunc((*call).version))
	s.paths.Handle("GET /version/{$}", handlerFunc((*call).version))

	s.paths.HandleFunc("/debug/pprof/", pprof.Index)
	s.paths.HandleFunc("/debug/pprof/profile", pprof.Profile)
	s.paths.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	s.paths.HandleFunc("/debug/pprof/trace", pprof.Trace)
}

func (c *call) version() error {
	data, err := json.MarshalIndent(apiversion.Info{
		Major: version.Major, Minor: version.Minor, GitVersion: version.Git,
		EmulationMajor: version.Major, EmulationMinor: version.Minor,
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}, "", "  ")
	if err == nil {
		c.send(http.StatusOK, string(wire.JSON), data)
	}
	return err
}
