// Package safefs deletes trees that containers had a hand in. Such a tree may
// hold links to anywhere and mounts of the user's own data.
package safefs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrMountPoint reports a mount point that was left in place, with all it holds.
var ErrMountPoint = errors.New("is a mount point; unmount it first")

// RemoveAll deletes root and everything below it. It never follows a symbolic
// link and never enters a mount point, even a bind mount of the same file
// system, or root itself. It deletes all it can and returns the first error.
// A missing root is no error.
func RemoveAll(root string) error {
	root, err := filepath.Abs(root)
	if err != nil {
		return err
	}
	if root == filepath.Dir(root) {
		return &fs.PathError{Op: "remove", Path: root, Err: ErrMountPoint}
	}
	parent, err := os.Open(filepath.Dir(root))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	return remove(parent, filepath.Base(root))
}

// remove works through open folders alone, so swapping a folder for a link
// while it runs cannot lead it elsewhere.
func remove(parent *os.File, name string) error {
	at, path := int(parent.Fd()), filepath.Join(parent.Name(), name)
	err := unix.Unlinkat(at, name, 0)
	// Systems disagree on the error for a folder.
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) {
		fd, openErr := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if openErr == nil {
			if err := empty(parent, os.NewFile(uintptr(fd), path)); err != nil {
				return err
			}
		}
		if !errors.Is(openErr, unix.ENOTDIR) {
			err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
		}
	}
	switch {
	case err == nil || errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EBUSY):
		err = ErrMountPoint
	}
	return &fs.PathError{Op: "remove", Path: path, Err: err}
}

// empty deletes what dir holds, and closes it.
func empty(parent, dir *os.File) error {
	defer dir.Close()
	same, err := sameMount(parent, dir)
	if err == nil && !same {
		err = ErrMountPoint
	}
	if err != nil {
		return &fs.PathError{Op: "remove", Path: dir.Name(), Err: err}
	}
	if os.Geteuid() != 0 {
		_ = dir.Chmod(0o700) // images hold read-only folders; a failure shows below
	}
	names, first := dir.Readdirnames(0)
	for _, name := range names {
		if err := remove(dir, name); first == nil {
			first = err
		}
	}
	return first
}
