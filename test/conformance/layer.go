package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// A layer is an image layer being written. Its methods gather their errors,
// and the first entry for a path wins.
type layer struct {
	archive *tar.Writer
	written map[string]bool
	err     error
}

// A lazyLayer is built on first use, and then shared by its images.
type lazyLayer func() (v1.Layer, error)

func newLayer(fill func(*layer)) lazyLayer {
	return sync.OnceValues(func() (v1.Layer, error) {
		var content bytes.Buffer
		l := &layer{archive: tar.NewWriter(&content), written: map[string]bool{"/": true}}
		fill(l)
		l.check(l.archive.Close())
		// It only ever crosses loopback, so compressing it would be a waste.
		return static.NewLayer(content.Bytes(), types.OCIUncompressedLayer), l.err
	})
}

func (l *layer) check(err error) bool {
	l.err = errors.Join(l.err, err)
	return err == nil
}

func (l *layer) add(name string, header tar.Header, content []byte) {
	if l.written[name] {
		return
	}
	l.written[name] = true
	l.dir(path.Dir(name), 0o755)
	header.Name, header.Size = strings.TrimPrefix(name, "/"), int64(len(content))
	if l.check(l.archive.WriteHeader(&header)) {
		_, err := l.archive.Write(content)
		l.check(err)
	}
}

func (l *layer) dir(name string, mode int64) {
	l.add(name, tar.Header{Typeflag: tar.TypeDir, Mode: mode}, nil)
}

func (l *layer) file(name string, mode int64, content string) {
	l.add(name, tar.Header{Mode: mode}, []byte(content))
}

func (l *layer) link(name, target string) {
	l.add(name, tar.Header{Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777}, nil)
}

func (l *layer) copy(name string, mode int64, from string) {
	if l.written[name] {
		return
	}
	if content, err := os.ReadFile(from); l.check(err) {
		l.add(name, tar.Header{Mode: mode}, content)
	}
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// program adds a program of this machine, with the libraries that it loads.
func (l *layer) program(name, from string) {
	l.copy(name, 0o755, from)
	l.libraries(from)
}

func (l *layer) libraries(from string) {
	binary, err := elf.Open(from)
	if !l.check(err) {
		return
	}
	defer binary.Close()
	if binary.Section(".interp") == nil {
		return
	}
	libraries, err := output(exec.Command("ldd", from))
	l.check(err)
	for _, match := range libraryPath.FindAllStringSubmatch(string(libraries), -1) {
		l.copy(match[1], 0o755, match[1])
	}
}

// tool adds a program from the PATH to /bin, or names the package that has it.
func (l *layer) tool(name, debianPackage string) (from string) {
	from, err := exec.LookPath(name)
	if err != nil {
		l.check(fmt.Errorf("%s is not on the PATH (Debian: %s)", name, debianPackage))
		return ""
	}
	l.program("/bin/"+name, from)
	return from
}
