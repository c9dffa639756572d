package runtime

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SandboxConfig describes what a pod's containers share.
type SandboxConfig struct {
	UID             types.UID
	Namespace, Name string
	Hostname        string

	HostNetwork, HostPID, HostIPC bool

	QOS corev1.PodQOSClass
	// Resources bounds the pod as a whole.
	Resources Resources
}

// ContainerConfig describes one attempt to run a container. Variables are
// already expanded, and /etc/hosts and /etc/resolv.conf are among the mounts.
type ContainerConfig struct {
	Name    string
	Attempt int32
	// Hash identifies the spec the container was made from; the runtime only stores it.
	Hash  string
	Image Image

	// Command, Args and WorkingDir override the image's, as in a pod's spec.
	Command, Args []string
	WorkingDir    string
	Env           []string // NAME=value, laid over the image's

	Mounts    []Mount
	Resources Resources
	Security  Security
}

// Mount binds a file or folder of the host into a container.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// Resources holds cgroup settings. Zero means none.
type Resources struct {
	CPURequestMillis, CPULimitMillis int64
	MemoryLimitBytes                 int64
}

// Security is a container's security context, with the pod's merged in.
type Security struct {
	User, Group        *int64 // nil for the image's
	SupplementalGroups []int64

	Privileged      bool
	NoNewPrivileges bool
	ReadOnlyRoot    bool
	// DefaultSeccomp applies the runtime's default profile in place of none.
	DefaultSeccomp bool

	AddCapabilities, DropCapabilities []corev1.Capability
}
