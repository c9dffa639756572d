// Package image keeps container images on disk, unpacked and ready to be the
// lower folders of an overlay mount.
//
// Several processes may use one store at once. Layers appear first, then the
// image that lists them, then its name, each by a rename; so readers take no
// lock, and whatever a name leads to is complete.
package image

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/singleflight"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/record"
)

const formatVersion = 1

// The store's subfolders.
const (
	namesDir   = "names"
	imagesDir  = "images"
	layersDir  = "layers"
	stagingDir = "staging"
	locksDir   = "locks"
)

// Store is a folder of images. It is safe for concurrent use and needs no closing.
type Store struct {
	dir       string
	mirrors   []Mirror
	transport http.RoundTripper
	pulls     singleflight.Group
}

// Contents is what it takes to run an image.
type Contents struct {
	Config v1.Config
	// Layers holds the unpacked layers' folders, lowest first.
	Layers []string
}

// imageRecord is the file of one image ID.
type imageRecord struct {
	Config v1.Config       `json:"config"`
	Layers []digest.Digest `json:"layers"` // chain IDs, lowest first
}

// nameRecord is the file of one name.
type nameRecord struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	User string `json:"user,omitempty"`
	Size int64  `json:"size"`
}

func (n nameRecord) image() runtime.Image {
	return runtime.Image{ID: n.ID, Name: n.Name, User: n.User, Size: n.Size}
}

// Open opens the store in dir, creating it if need be. Pulls try the mirrors
// of a registry in the order given, and then the registry itself.
func Open(dir string, mirrors ...Mirror) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := record.InitDir(dir, formatVersion, namesDir, imagesDir, layersDir, stagingDir, locksDir); err != nil {
		return nil, fmt.Errorf("open the image store: %w", err)
	}
	s := &Store{dir: dir, mirrors: mirrors, transport: newTransport(mirrors)}
	if err := s.sweep(); err != nil {
		return nil, fmt.Errorf("open the image store: %w", err)
	}
	return s, nil
}

// List returns every image, sorted by name. An image with two names is listed twice.
func (s *Store) List() ([]runtime.Image, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, namesDir))
	if err != nil {
		return nil, err
	}
	var images []runtime.Image
	for _, entry := range entries {
		if entry.Name()[0] == '.' { // still being written
			continue
		}
		name, err := record.Read[nameRecord](filepath.Join(s.dir, namesDir, entry.Name()))
		if err != nil {
			return nil, err
		}
		images = append(images, name.image())
	}
	slices.SortFunc(images, func(a, b runtime.Image) int { return cmp.Compare(a.Name, b.Name) })
	return images, nil
}

// Lookup returns the image of that name, or [runtime.ErrNotFound]. A short name
// means what it does to Docker: "nginx" is docker.io/library/nginx:latest.
func (s *Store) Lookup(name string) (runtime.Image, error) {
	ref, err := parseName(name)
	if err != nil {
		return runtime.Image{}, err
	}
	found, err := record.Read[nameRecord](s.namePath(ref))
	if record.IsLost(err) {
		return runtime.Image{}, fmt.Errorf("image %s: %w", ref, runtime.ErrNotFound)
	}
	return found.image(), err
}

// Contents returns the contents of the image with that ID, or [runtime.ErrNotFound].
func (s *Store) Contents(id string) (Contents, error) {
	parsed, err := digest.Parse(id)
	if err != nil {
		return Contents{}, fmt.Errorf("image ID %q: %w", id, err)
	}
	found, err := record.Read[imageRecord](s.path(imagesDir, parsed))
	if record.IsLost(err) {
		return Contents{}, fmt.Errorf("image %s: %w", id, runtime.ErrNotFound)
	}
	return Contents{Config: found.Config, Layers: s.layerRoots(found.Layers)}, err
}

func (s *Store) path(subfolder string, key digest.Digest) string {
	return filepath.Join(s.dir, subfolder, key.Encoded())
}

// namePath hashes the name, which may be longer than a file's.
func (s *Store) namePath(name reference.Named) string {
	return s.path(namesDir, digest.FromString(name.String()))
}

func parseName(name string) (reference.Named, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("image name %q: %w", name, err)
	}
	return ref, nil
}
