package image_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/testenv"
)

// intercept sees each request first, and reports whether it answered.
type intercept func(http.ResponseWriter, *http.Request) bool

// serve starts a registry on loopback that holds img as team/app:1, and returns its host.
func serve(t *testing.T, img v1.Image, first intercept) string {
	testenv.RequireRoot(t)
	backend := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	door := httptest.NewServer(backend)
	defer door.Close()
	check(remote.WriteIndex(must(name.ParseReference(door.Listener.Addr().String()+"/team/app:1")), forPlatforms(img)))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first == nil || !first(w, r) {
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func asksForLayer(r *http.Request, img v1.Image) bool {
	return strings.HasSuffix(r.URL.Path, must(must(img.Layers())[0].Digest()).String())
}

func TestConcurrentPullsFetchOnce(t *testing.T) {
	app := build(layer{{Name: "file"}})
	var fetches atomic.Int32
	host := serve(t, app, func(_ http.ResponseWriter, r *http.Request) bool {
		if asksForLayer(r, app) {
			fetches.Add(1)
		}
		return false
	})
	s, id := newStore(t), must(app.ConfigName()).String()
	stores := []*image.Store{s.Store, must(image.Open(s.dir))} // as two processes would
	names := []string{host + "/team/app:1", host + "/team/app@" + must(app.Digest()).String()}
	var group sync.WaitGroup
	for i := range 12 {
		group.Go(func() {
			if pulled, err := stores[i%2].Pull(t.Context(), names[i/6], nil); err != nil || pulled.ID != id || pulled.Name != names[i/6] {
				t.Errorf("pulled %+v, %v; want %s", pulled, err, id)
			}
		})
	}
	group.Wait()
	if n := fetches.Load(); n != 1 {
		t.Errorf("the layer was fetched %d times", n)
	}
}

func TestMirrorsAndCredentials(t *testing.T) {
	app := build(layer{{Name: "file"}})
	challenge := func(w http.ResponseWriter) bool {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
	private := serve(t, app, func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		return password != "right" && challenge(w)
	})
	broken := serve(t, app, func(w http.ResponseWriter, r *http.Request) bool {
		if _, _, ok := r.BasicAuth(); ok {
			t.Error("a mirror was sent another host's password")
		}
		return challenge(w)
	})
	s := newStore(t,
		must(image.ParseMirror(private+"=http://"+broken)),
		must(image.ParseMirror("example.test=http://"+broken)),
		must(image.ParseMirror("example.test=http://"+serve(t, app, nil)+"/v2/team")))

	if pulled := must(s.Pull(t.Context(), "example.test/app:1", nil)); pulled.Name != "example.test/app:1" {
		t.Errorf("pulled from a mirror as %s", pulled.Name)
	}
	wrong := runtime.Credential{Registry: private, Username: "me", Password: "wrong"}
	right := runtime.Credential{Registry: private, Username: "me", Password: "right"}
	_, err := s.Pull(t.Context(), private+"/team/app:1", []runtime.Credential{wrong})
	if got := fmt.Sprint(err); !strings.Contains(got, "401") || strings.Contains(got, wrong.Password) {
		t.Errorf("wrong password: got %v", err)
	}
	must(s.Pull(t.Context(), private+"/team/app:1", []runtime.Credential{wrong, right}))
}

func TestFailedPullLeavesNothing(t *testing.T) {
	app, impostor := build(layer{{Name: "file"}}), build(layer{{Name: "evil"}})
	body := must(io.ReadAll(must(must(impostor.Layers())[0].Compressed())))
	for _, sent := range [][]byte{body, body[:600]} {
		host := serve(t, app, func(w http.ResponseWriter, r *http.Request) bool {
			if !asksForLayer(r, app) {
				return false
			}
			must(w.Write(sent))
			return true
		})
		s := newStore(t)
		if _, err := s.Pull(t.Context(), host+"/team/app:1", nil); err == nil {
			t.Error("pulled an image whose layer is wrong")
		}
		s.wantEmpty()
	}
}

func TestPullAfterInterruption(t *testing.T) {
	app := build(layer{{Name: "file"}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	host := serve(t, app, func(_ http.ResponseWriter, r *http.Request) bool {
		if !asksForLayer(r, app) || ctx.Err() != nil {
			return false
		}
		cancel()
		<-r.Context().Done()
		return true
	})
	s := newStore(t)
	if _, err := s.Pull(ctx, host+"/team/app:1", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	must(s.Pull(t.Context(), host+"/team/app:1", nil))
}
