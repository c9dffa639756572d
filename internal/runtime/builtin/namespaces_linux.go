package builtin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
)

// namespace is a kind of namespace that a pod's containers share. A bind mount
// in the pod's folder keeps it alive, so the pod needs no process of its own.
type namespace struct {
	file string // in /proc/PID/ns, and in the pod's folder
	flag int
	oci  specs.LinuxNamespaceType
}

var (
	netNamespace = namespace{"net", unix.CLONE_NEWNET, specs.NetworkNamespace}
	utsNamespace = namespace{"uts", unix.CLONE_NEWUTS, specs.UTSNamespace}
	ipcNamespace = namespace{"ipc", unix.CLONE_NEWIPC, specs.IPCNamespace}
)

func (n namespace) pin(podDir string) string { return filepath.Join(podDir, n.file) }

func (n namespace) current() string { return "/proc/thread-self/ns/" + n.file }

// ownNamespaces returns those that a pod does not take from the host.
func ownNamespaces(config runtime.SandboxConfig) []namespace {
	var own []namespace
	if !config.HostNetwork {
		own = append(own, netNamespace, utsNamespace)
	}
	if !config.HostIPC {
		own = append(own, ipcNamespace)
	}
	return own
}

func namespacesExist(podDir string, config runtime.SandboxConfig) bool {
	for _, n := range ownNamespaces(config) {
		var stat unix.Statfs_t
		if unix.Statfs(n.pin(podDir), &stat) != nil || stat.Type != unix.NSFS_MAGIC {
			return false
		}
	}
	return true
}

func makeNamespaces(podDir string, config runtime.SandboxConfig) error {
	own := ownNamespaces(config)
	return inNewNamespaces(own, func() error {
		for _, n := range own {
			if err := os.WriteFile(n.pin(podDir), nil, 0o600); err != nil {
				return err
			}
			if err := mount(n.current(), n.pin(podDir), "", unix.MS_BIND, ""); err != nil {
				return err
			}
		}
		if config.HostNetwork {
			return nil
		}
		if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
			return fmt.Errorf("set the hostname %q: %w", config.Hostname, err)
		}
		// Images count on what other runtimes allow: low ports and ping without
		// root. Where /proc/sys is read-only, the kernel's stricter defaults stay.
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
		_ = os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0)
		return raiseLoopback()
	})
}

// inNewNamespaces runs work on a thread that has new namespaces of these kinds.
func inNewNamespaces(kinds []namespace, work func() error) error {
	result := make(chan error)
	go func() {
		goruntime.LockOSThread()
		var homes []*os.File
		err := func() error {
			for _, n := range kinds {
				home, err := os.Open(n.current())
				if err != nil {
					return err
				}
				homes = append(homes, home)
				if err := unix.Unshare(n.flag); err != nil {
					return os.NewSyscallError("unshare", err)
				}
			}
			return work()
		}()
		// Letting the thread die would not do: it may be the main one, which
		// cannot die, and whose namespaces are those of /proc/self.
		var stranded error
		for _, home := range homes {
			stranded = errors.Join(stranded, unix.Setns(int(home.Fd()), 0), home.Close())
		}
		if stranded == nil {
			goruntime.UnlockOSThread()
		}
		result <- errors.Join(err, stranded)
	}()
	return <-result
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	link, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	link.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raise the loopback link", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, link))
}
