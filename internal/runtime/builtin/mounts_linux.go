package builtin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/supervisor"
	"github.com/proa-project/proa/internal/safefs"
)

const (
	shmDir    = "shm"    // in a pod's folder
	rootfsDir = "rootfs" // in a bundle
)

func mount(source, target, fstype string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

func mountShm(target string) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	return mount("shm", target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=1777,size=64m")
}

// unmountSandbox goes by name, as reading the mount table for each pod would be quadratic.
func unmountSandbox(podDir string) error {
	var err error
	for _, name := range []string{shmDir, netNamespace.file, utsNamespace.file, ipcNamespace.file} {
		err = errors.Join(err, safefs.Unmount(filepath.Join(podDir, name)))
	}
	return err
}

// mountRootfs lays a writable folder over an image's layers, given lowest first.
func mountRootfs(bundle supervisor.Bundle, layers []string) error {
	upper, work, target := bundle.Path("upper"), bundle.Path("work"), bundle.Path(rootfsDir)
	for _, dir := range []string{upper, work, target} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(upper, 0o755); err != nil { // the mode of the container's "/"
		return err
	}

	// Folders are named by descriptor: the options must fit in a page, and a
	// path may hold their separators.
	var names []string
	for _, dir := range slices.Backward(slices.Concat(layers, []string{work, upper})) {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: dir, Err: err}
		}
		defer unix.Close(fd)
		names = append(names, fmt.Sprintf("/proc/self/fd/%d", fd))
	}
	options := fmt.Sprintf("index=off,upperdir=%s,workdir=%s,lowerdir=%s", names[0], names[1], strings.Join(names[2:], ":"))

	// The upper folder is never mounted twice, so it can be volatile (Linux 5.10),
	// which spares each exit a sync of the whole disk.
	err := mount("overlay", target, "overlay", 0, options+",volatile")
	if errors.Is(err, unix.EINVAL) {
		err = mount("overlay", target, "overlay", 0, options)
	}
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("%w; containers need overlayfs, and a data folder on a file system such as ext4 or XFS", err)
	}
	return err
}

// erase deletes a folder of ours after detaching whatever is mounted in it.
func erase(dir string) error {
	if err := safefs.UnmountAll(dir); err != nil {
		return err
	}
	return safefs.RemoveAll(dir)
}
