package builtin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
)

// maxLayerDepth bounds the folders that are open while a layer is measured.
const maxLayerDepth = 1000

func (r *Runtime) DiskUsage(ctx context.Context, id runtime.ContainerID) (runtime.DiskUsage, error) {
	c, err := r.container(id)
	if err != nil {
		return runtime.DiskUsage{}, err
	}
	bundle, t := r.bundle(id), tally{linked: map[uint64]bool{}}
	t.LogBytes, err = bundle.Log(c.Log).Size()
	err = errors.Join(err, t.add(ctx, unix.AT_FDCWD, bundle.Path(upperDir), 0))
	return t.DiskUsage, err
}

// tally adds up a layer that its container may be changing, so it goes by
// descriptors and follows no link.
type tally struct {
	runtime.DiskUsage
	linked map[uint64]bool // the files with several names that are counted
}

func (t *tally) add(ctx context.Context, parent int, name string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil || t.linked[stat.Ino] {
		return unlessReplaced(err)
	}
	t.LayerBytes += uint64(stat.Blocks) * 512
	t.LayerInodes++
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if stat.Nlink > 1 {
			t.linked[stat.Ino] = true
		}
		return nil
	}
	if depth == maxLayerDepth {
		return fmt.Errorf("cannot measure folders more than %d deep", maxLayerDepth)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessReplaced(err)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(256)
		for i := 0; err == nil && i < len(names); i++ {
			err = t.add(ctx, fd, names[i], depth+1)
		}
		if err != nil {
			return unlessReplaced(err)
		}
	}
	return ctx.Err()
}

// unlessReplaced drops the errors that only say that there is no more to count.
func unlessReplaced(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
