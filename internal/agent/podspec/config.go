// Package podspec translates a pod's spec into what a runtime and a container
// see: settings, variables and files. It does no I/O of its own.
package podspec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/runtime"
)

const (
	maxLabel    = 63 // of a DNS name
	maxHostname = 64 // that Linux accepts
)

// Sandbox returns the configuration of a pod's sandbox.
func Sandbox(pod *corev1.Pod, clusterDomain string) (runtime.SandboxConfig, error) {
	hostname, fqdn := names(pod, clusterDomain)
	if ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
		hostname = cmp.Or(fqdn, hostname)
	}
	if len(hostname) > maxHostname {
		return runtime.SandboxConfig{}, fmt.Errorf("hostname %s is longer than %d characters", hostname, maxHostname)
	}
	return runtime.SandboxConfig{
		UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Hostname: hostname,
		HostNetwork: pod.Spec.HostNetwork, HostPID: pod.Spec.HostPID, HostIPC: pod.Spec.HostIPC,
		QOS: pod.Status.QOSClass, Resources: PodResources(pod),
	}, nil
}

// PodResources returns the cgroup settings of a pod as a whole.
func PodResources(pod *corev1.Pod) runtime.Resources {
	var options resourcehelper.PodResourcesOptions
	limits := resourcehelper.PodLimits(pod, options)
	for name := range limits {
		if !podIsLimited(pod, name) {
			delete(limits, name)
		}
	}
	return Resources(corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, options), Limits: limits})
}

// podIsLimited reports whether a limit binds the whole pod. A single container
// without one may use any amount.
func podIsLimited(pod *corev1.Pod, name corev1.ResourceName) bool {
	limited := func(r corev1.ResourceRequirements) bool { return !r.Limits.Name(name, "").IsZero() }
	if pod.Spec.Resources != nil && limited(*pod.Spec.Resources) {
		return true
	}
	unlimited := func(c corev1.Container) bool { return !limited(c.Resources) }
	return !slices.ContainsFunc(pod.Spec.InitContainers, unlimited) && !slices.ContainsFunc(pod.Spec.Containers, unlimited)
}

// names returns a pod's hostname and, if it has a subdomain, its name in full.
func names(pod *corev1.Pod, clusterDomain string) (hostname, fqdn string) {
	if override := ptr.Deref(pod.Spec.HostnameOverride, ""); override != "" {
		return override, ""
	}
	hostname = cmp.Or(pod.Spec.Hostname, pod.Name)
	hostname = strings.TrimRight(hostname[:min(len(hostname), maxLabel)], "-.")
	if pod.Spec.Subdomain != "" {
		fqdn = strings.Join([]string{hostname, pod.Spec.Subdomain, pod.Namespace, "svc", clusterDomain}, ".")
	}
	return hostname, fqdn
}

// Resources returns the cgroup settings for requests and limits.
func Resources(r corev1.ResourceRequirements) runtime.Resources {
	return runtime.Resources{
		CPURequestMillis: r.Requests.Cpu().MilliValue(),
		CPULimitMillis:   r.Limits.Cpu().MilliValue(),
		MemoryLimitBytes: r.Limits.Memory().Value(),
	}
}

// Security merges a container's security context over its pod's. It fails if
// runAsNonRoot is set and the container may run as root.
func Security(pod *corev1.Pod, container *corev1.Container, image runtime.Image) (runtime.Security, error) {
	p := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	c := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
	seccomp := cmp.Or(c.SeccompProfile, p.SeccompProfile)
	s := runtime.Security{
		User:               cmp.Or(c.RunAsUser, p.RunAsUser),
		Group:              cmp.Or(c.RunAsGroup, p.RunAsGroup),
		SupplementalGroups: slices.Clone(p.SupplementalGroups),
		Privileged:         ptr.Deref(c.Privileged, false),
		NoNewPrivileges:    !ptr.Deref(c.AllowPrivilegeEscalation, true),
		ReadOnlyRoot:       ptr.Deref(c.ReadOnlyRootFilesystem, false),
		Seccomp:            seccompProfile(seccomp),
	}
	if p.FSGroup != nil {
		s.SupplementalGroups = append(s.SupplementalGroups, *p.FSGroup)
	}
	if c.Capabilities != nil {
		s.AddCapabilities, s.DropCapabilities = c.Capabilities.Add, c.Capabilities.Drop
	}
	if ptr.Deref(cmp.Or(c.RunAsNonRoot, p.RunAsNonRoot), false) {
		if err := verifyNonRoot(s.User, image.User); err != nil {
			return runtime.Security{}, err
		}
	}
	return s, nil
}

func verifyNonRoot(runAsUser *int64, imageUser string) error {
	if runAsUser != nil {
		if *runAsUser == 0 {
			return errors.New("container's runAsUser breaks non-root policy")
		}
		return nil
	}
	user, _, _ := strings.Cut(imageUser, ":")
	// 31 bits, since a larger number could wrap around to 0 on its way to the kernel.
	switch uid, err := strconv.ParseUint(cmp.Or(user, "0"), 10, 31); {
	case err != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", user)
	case uid == 0:
		return errors.New("container has runAsNonRoot and image will run as root")
	default:
		return nil
	}
}

func seccompProfile(p *corev1.SeccompProfile) runtime.Profile {
	if p == nil {
		return runtime.Profile{}
	}
	return runtime.Profile{Kind: runtime.ProfileKind(p.Type)}
}
