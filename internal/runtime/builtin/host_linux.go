package builtin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/capability"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// maxOpenFiles caps a container's limit, since some programs loop over all of it.
const maxOpenFiles = 1 << 20

// host is what this machine allows containers.
type host struct {
	runc, runcVersion string
	// capabilities lists those we hold; a container can be given no others.
	capabilities []string
	openFiles    uint64
	// minOOMScore is the lowest oom_score_adj that we may set.
	minOOMScore int

	log    *slog.Logger
	warned sync.Map // of messages
}

// Check returns an error that says what to do if containers cannot run here.
func Check() error {
	_, err := findRunc()
	return err
}

func findRunc() (string, error) {
	// Debian puts it in /usr/sbin, which is not on every PATH.
	for _, name := range []string{"runc", "/usr/local/sbin/runc", "/usr/sbin/runc"} {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", errors.New("runc is not installed: install it with `apt-get install runc` or `dnf install runc`")
}

func inspectHost(ctx context.Context, log *slog.Logger) (*host, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("containers need root: run this with sudo")
	}
	runc, err := findRunc()
	if err != nil {
		return nil, err
	}
	banner, err := exec.CommandContext(ctx, runc, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s does not work (%w): install runc again", runc, err)
	}
	firstLine, _, _ := strings.Cut(string(banner), "\n")
	h := &host{runc: runc, runcVersion: firstLine[strings.LastIndex(firstLine, " ")+1:], minOOMScore: -1000, log: log}

	for _, c := range capability.ListKnown() {
		if held, _ := capability.GetBound(c); held { // an error means the kernel lacks it
			h.capabilities = append(h.capabilities, capabilityName(c.String()))
		}
	}
	if !slices.Contains(h.capabilities, "CAP_SYS_RESOURCE") {
		own, err := os.ReadFile("/proc/self/oom_score_adj")
		if err == nil {
			h.minOOMScore, err = strconv.Atoi(strings.TrimSpace(string(own)))
		}
		if err != nil {
			return nil, err
		}
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, os.NewSyscallError("getrlimit", err)
	}
	h.openFiles = min(files.Max, maxOpenFiles)
	return h, nil
}

func (h *host) warnOnce(message string) {
	if _, repeated := h.warned.LoadOrStore(message, true); !repeated {
		h.log.Warn(message)
	}
}

// hostDevices lists the device files that a privileged container gets.
func hostDevices() ([]specs.LinuxDevice, error) {
	ownedByContainer := []string{"/dev/pts", "/dev/ptmx", "/dev/shm", "/dev/mqueue", "/dev/console"}
	var devices []specs.LinuxDevice
	err := filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case err != nil:
		case slices.Contains(ownedByContainer, path):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type()&fs.ModeDevice != 0 && unix.Lstat(path, &stat) == nil:
			kind := "b"
			if entry.Type()&fs.ModeCharDevice != 0 {
				kind = "c"
			}
			devices = append(devices, specs.LinuxDevice{
				Path: path, Type: kind, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
				FileMode: new(fs.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
			})
		}
		return nil
	})
	return devices, err
}
