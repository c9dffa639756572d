package main

import (
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPulledImagesAreServedWithoutTheirRegistry(t *testing.T) {
	origin := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer origin.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	host := origin.Listener.Addr().String()
	names := []string{host + "/e2e/agnhost:1", host + "/e2e/nginx:absent", gone.Listener.Addr().String() + "/pause:1"}
	original := must(random.Image(256, 2))
	if err := remote.Write(must(name.ParseReference(names[0])), original); err != nil {
		t.Fatal(err)
	}

	cache := t.TempDir()
	if err := pullImages(t.Context(), cache, names); err != nil {
		t.Fatal(err)
	}
	origin.Close()
	images := must(wantedImages(names))
	for i, want := range []source{genuine, missing, missing} {
		if err := images[i].load(cache); err != nil || images[i].source != want {
			t.Fatalf("%s: source %d, error %v; want source %d", names[i], images[i].source, err, want)
		}
	}

	mirrors, stop, err := serveImages(t.Context(), images, "127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	mirror, found := strings.CutPrefix(mirrors[0], host+"=http://")
	if len(mirrors) != 1 || !found {
		t.Fatalf("mirrors = %q", mirrors)
	}
	served := must(remote.Image(must(name.ParseReference(mirror + "/e2e/agnhost:1"))))
	if got, want := must(served.ConfigName()), must(original.ConfigName()); got != want {
		t.Errorf("served image %s, want %s", got, want)
	}
}
