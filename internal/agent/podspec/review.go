package podspec

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Findings lists, by path, the fields of a pod that the node does not implement.
type Findings struct {
	// Refused holds protections and inputs, without which the pod must not run.
	Refused []string
	// Ignored holds the rest, of which the user is warned.
	Ignored []string
}

func (f *Findings) refuse(present bool, at, field string) {
	if present {
		f.Refused = append(f.Refused, at+"."+field)
	}
}

func (f *Findings) ignore(present bool, at, field string) {
	if present {
		f.Ignored = append(f.Ignored, at+"."+field)
	}
}

// Review holds a pod against what the node implements. docs/node.md has the same list.
func Review(pod *corev1.Pod) Findings {
	var f Findings
	spec := &pod.Spec
	f.refuse(spec.OS != nil && spec.OS.Name != corev1.Linux, "spec", "os")
	f.refuse(!ptr.Deref(spec.HostUsers, true), "spec", "hostUsers")
	f.refuse(ptr.Deref(spec.RuntimeClassName, "") != "", "spec", "runtimeClassName")
	f.refuse(len(spec.ResourceClaims) > 0, "spec", "resourceClaims")
	f.ignore(ptr.Deref(spec.ShareProcessNamespace, false), "spec", "shareProcessNamespace")
	f.ignore(len(spec.EphemeralContainers) > 0, "spec", "ephemeralContainers")
	if s := spec.SecurityContext; s != nil {
		const at = "spec.securityContext"
		f.profiles(at, s.SeccompProfile, s.AppArmorProfile, s.SELinuxOptions)
		f.refuse(len(s.Sysctls) > 0, at, "sysctls")
		f.refuse(ptr.Deref(s.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict, at, "supplementalGroupsPolicy")
	}
	if spec.Resources != nil {
		f.resources("spec.resources", spec.Resources)
	}
	for i := range spec.Volumes {
		f.volume(fmt.Sprintf("spec.volumes[%d]", i), &spec.Volumes[i].VolumeSource)
	}
	for i := range spec.InitContainers {
		f.container(fmt.Sprintf("spec.initContainers[%d]", i), pod, &spec.InitContainers[i])
	}
	for i := range spec.Containers {
		f.container(fmt.Sprintf("spec.containers[%d]", i), pod, &spec.Containers[i])
	}
	return f
}

func (f *Findings) profiles(at string, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile, seLinux *corev1.SELinuxOptions) {
	f.refuse(seccomp != nil && seccomp.Type == corev1.SeccompProfileTypeLocalhost, at, "seccompProfile")
	f.refuse(appArmor != nil && appArmor.Type != corev1.AppArmorProfileTypeUnconfined, at, "appArmorProfile")
	if seLinux != nil && *seLinux != (corev1.SELinuxOptions{}) {
		// Portable manifests carry labels that mean nothing on a host without SELinux.
		_, err := os.Stat("/sys/fs/selinux/enforce")
		f.refuse(err == nil, at, "seLinuxOptions")
		f.ignore(err != nil, at, "seLinuxOptions")
	}
}

func (f *Findings) resources(at string, r *corev1.ResourceRequirements) {
	for _, name := range slices.Sorted(maps.Keys(r.Limits)) {
		f.ignore(name != corev1.ResourceCPU && name != corev1.ResourceMemory, at, "limits["+string(name)+"]")
	}
}

func (f *Findings) volume(at string, v *corev1.VolumeSource) {
	switch {
	case v.HostPath != nil, v.ConfigMap != nil, v.Secret != nil, v.DownwardAPI != nil:
	case v.EmptyDir != nil:
		inMemory := v.EmptyDir.Medium == corev1.StorageMediumMemory
		f.refuse(!inMemory && v.EmptyDir.Medium != corev1.StorageMediumDefault, at, "emptyDir.medium")
		f.ignore(!inMemory && v.EmptyDir.SizeLimit != nil, at, "emptyDir.sizeLimit")
	case v.Projected != nil:
		for i, source := range v.Projected.Sources {
			at := fmt.Sprintf("%s.projected.sources[%d]", at, i)
			f.refuse(source.ClusterTrustBundle != nil, at, "clusterTrustBundle")
			f.refuse(source.PodCertificate != nil, at, "podCertificate")
		}
	default:
		// There are some thirty other types, and releases add more.
		for field, value := range reflect.ValueOf(*v).Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			f.refuse(!value.IsZero(), at, name)
		}
	}
}

func (f *Findings) container(at string, pod *corev1.Pod, c *corev1.Container) {
	f.refuse(len(c.VolumeDevices) > 0, at, "volumeDevices")
	f.ignore(c.Stdin, at, "stdin")
	f.ignore(c.StdinOnce, at, "stdinOnce")
	f.ignore(c.TTY, at, "tty")
	f.ignore(len(c.ResizePolicy) > 0, at, "resizePolicy")
	f.ignore(c.Lifecycle != nil && c.Lifecycle.StopSignal != nil, at, "lifecycle.stopSignal")
	f.resources(at+".resources", &c.Resources)
	if s := c.SecurityContext; s != nil {
		f.profiles(at+".securityContext", s.SeccompProfile, s.AppArmorProfile, s.SELinuxOptions)
		f.ignore(ptr.Deref(s.ProcMount, "") == corev1.UnmaskedProcMount, at, "securityContext.procMount")
	}
	annotation := corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + c.Name
	profile := pod.Annotations[annotation]
	f.refuse(profile != "" && profile != corev1.DeprecatedAppArmorBetaProfileNameUnconfined, "metadata", "annotations["+annotation+"]")

	for i, port := range c.Ports {
		f.ignore(port.HostPort != 0 && !pod.Spec.HostNetwork, at, fmt.Sprintf("ports[%d].hostPort", i))
	}
	for i, v := range c.Env {
		f.refuse(v.ValueFrom != nil && v.ValueFrom.FileKeyRef != nil, at, fmt.Sprintf("env[%d].valueFrom.fileKeyRef", i))
	}
	for i, rule := range c.RestartPolicyRules {
		f.ignore(rule.Action != corev1.ContainerRestartRuleActionRestart, at, fmt.Sprintf("restartPolicyRules[%d]", i))
	}
	for i, mount := range c.VolumeMounts {
		at := fmt.Sprintf("%s.volumeMounts[%d]", at, i)
		f.refuse(ptr.Deref(mount.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled, at, "recursiveReadOnly")
		f.refuse(len(mount.BindMountOptions) > 0, at, "bindMountOptions")
		f.ignore(ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone) != corev1.MountPropagationNone, at, "mountPropagation")
	}
}
