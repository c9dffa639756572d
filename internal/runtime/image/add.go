package image

import (
	"bufio"
	"bytes"
	"context"
	_ "crypto/sha256" // for go-digest
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	goruntime "runtime"
	"time"

	"github.com/distribution/reference"
	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/record"
	"github.com/proa-project/proa/internal/safefs"
)

// ErrNeedsRoot reports that this process cannot give a layer's files their owners.
var ErrNeedsRoot = errors.New("unpacking an image needs root on Linux: run this with sudo")

// lockRetry is how often a layer's lock is tried while someone else unpacks it.
const lockRetry = 20 * time.Millisecond

// Progress hears how many bytes of the named image are in the store so far.
// For each image that is stored, the last call has done equal to total.
type Progress func(name string, done, total int64)

// source is an image on its way in, from an archive or a registry.
type source struct {
	names  []reference.Named // at least one
	config []byte
	layers []blob
}

// blob is a layer's tar stream, compressed or not.
type blob struct {
	size int64
	open func() (io.ReadCloser, error)
}

func platform() v1.Platform {
	return v1.Platform{OS: "linux", Architecture: goruntime.GOARCH}
}

func checkRoot() error {
	if goruntime.GOOS != "linux" || os.Geteuid() != 0 {
		return ErrNeedsRoot
	}
	return nil
}

// add stores an image and returns it under each of its names.
func (s *Store) add(ctx context.Context, src source, progress Progress) ([]runtime.Image, error) {
	config, diffIDs, err := parseConfig(src)
	if err != nil {
		return nil, err
	}
	var done, total int64
	for _, layer := range src.layers {
		total += layer.size
	}
	report := func(n int64) {
		if progress != nil {
			progress(src.names[0].String(), n, total)
		}
	}

	chain := identity.ChainIDs(append([]digest.Digest(nil), diffIDs...))
	for i, layer := range src.layers {
		// The last byte is held back until the image is stored.
		read := func(n int64) { report(min(done+n, total-1)) }
		if err := s.addLayer(ctx, chain[:i+1], diffIDs[i], layer, read); err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(chain), err)
		}
		done += layer.size
	}

	id := digest.FromBytes(src.config)
	if err := record.WriteDurably(s.path(imagesDir, id), imageRecord{Config: config, Layers: chain}); err != nil {
		return nil, err
	}
	var images []runtime.Image
	for _, name := range src.names {
		entry := nameRecord{Name: name.String(), ID: id.String(), User: config.User, Size: total}
		if err := record.WriteDurably(s.namePath(name), entry); err != nil {
			return nil, err
		}
		images = append(images, entry.image())
	}
	report(total)
	return images, nil
}

// parseConfig returns an image's settings and the digests of its uncompressed layers.
func parseConfig(src source) (v1.Config, []digest.Digest, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(src.config))
	switch {
	case err != nil:
		return v1.Config{}, nil, fmt.Errorf("image configuration: %w", err)
	case file.OS != "" && file.OS != "linux":
		return v1.Config{}, nil, fmt.Errorf("the image is for %q, not for Linux", file.OS)
	case len(src.layers) == 0:
		return v1.Config{}, nil, errors.New("the image has no layers")
	case len(src.layers) != len(file.RootFS.DiffIDs):
		return v1.Config{}, nil, fmt.Errorf("the image has %d layers but its configuration lists %d", len(src.layers), len(file.RootFS.DiffIDs))
	}
	diffIDs := make([]digest.Digest, len(src.layers))
	for i, hash := range file.RootFS.DiffIDs {
		if diffIDs[i], err = digest.Parse(hash.String()); err != nil {
			return v1.Config{}, nil, fmt.Errorf("digest of layer %d: %w", i+1, err)
		}
	}
	return file.Config, diffIDs, nil
}

// addLayer unpacks the last layer of chain unless the store has it. A layer is
// keyed by its chain ID because what it unpacks to depends on those below it.
func (s *Store) addLayer(ctx context.Context, chain []digest.Digest, diffID digest.Digest, layer blob, read func(int64)) (err error) {
	id, below := chain[len(chain)-1], chain[:len(chain)-1]
	lock := flock.New(s.path(locksDir, id))
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(s.path(layersDir, id)); err == nil {
		return nil
	}

	staged := s.path(stagingDir, id)
	if err := safefs.RemoveAll(staged); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, safefs.RemoveAll(staged)) }()

	raw, err := layer.open()
	if err != nil {
		return err
	}
	defer raw.Close()
	stream, err := decompress(&meter{ctx: ctx, reader: raw, report: read})
	if err != nil {
		return err
	}
	defer stream.Close()

	verifier := diffID.Verifier()
	verified := io.TeeReader(stream, verifier)
	if err := unpack(verified, staged, s.layerRoots(below)); err != nil {
		return err
	}
	// The digest covers the padding after the last entry too.
	if _, err := io.Copy(io.Discard, verified); err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("its content does not match its digest %s", diffID)
	}
	return os.Rename(staged, s.path(layersDir, id))
}

func (s *Store) layerRoots(chain []digest.Digest) []string {
	roots := make([]string, len(chain))
	for i, id := range chain {
		roots[i] = s.path(layersDir, id)
	}
	return roots
}

// sweep deletes the half-unpacked layers of processes that were killed.
func (s *Store) sweep() error {
	entries, err := os.ReadDir(filepath.Join(s.dir, stagingDir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		lock := flock.New(filepath.Join(s.dir, locksDir, entry.Name()))
		abandoned, err := lock.TryLock()
		if abandoned {
			err = errors.Join(safefs.RemoveAll(filepath.Join(s.dir, stagingDir, entry.Name())), lock.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// meter counts what is read, and ends the stream with its context.
type meter struct {
	ctx    context.Context
	reader io.Reader
	report func(total int64)
	total  int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.reader.Read(p)
	m.total += int64(n)
	m.report(m.total)
	return n, err
}

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// decompress goes by the stream's first bytes, since media types often lie.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	magic, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte(gzipMagic)):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte(zstdMagic)):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}
