package cli_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// mockDocker NAME=FILE... serves archives as a Docker engine does, and points $DOCKER_HOST there.
func mockDocker(ts *testscript.TestScript, _ bool, args []string) {
	dir, err := os.MkdirTemp("/tmp", "docker") // A socket's path must be short.
	ts.Check(err)
	listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
	ts.Check(err)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /images/get", func(w http.ResponseWriter, r *http.Request) {
		name := r.FormValue("names")
		for _, arg := range args {
			if file, ok := strings.CutPrefix(arg, name+"="); ok {
				http.ServeFile(w, r, file)
				return
			}
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, `{"message": "No such image: %s"}`, name)
	})
	server := &http.Server{Handler: routes}
	go func() { _ = server.Serve(listener) }()
	ts.Defer(func() { _, _ = server.Close(), os.RemoveAll(dir) })
	ts.Setenv("DOCKER_HOST", "unix://"+listener.Addr().String())
}
