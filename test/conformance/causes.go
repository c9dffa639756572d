package main

import (
	"slices"
	"strings"
)

// needs lists the specs that want more than one node and the common images.
// A spec is named by a part of its name, and an image by the last part of its
// repository.
var needs = []struct {
	spec     string
	twoNodes bool
	images   []string
}{
	{spec: "should have at least two untainted nodes", twoNodes: true},
	{spec: "Daemon set should rollback without unnecessary restarts", twoNodes: true},
	{spec: "Sample API Server using the current Aggregator", images: []string{"sample-apiserver", "etcd"}},
}

// obstacle returns why a spec cannot run, or nothing if it can.
func obstacle(spec string, images []testImage) string {
	for _, need := range needs {
		if !strings.Contains(spec, need.spec) {
			continue
		}
		if need.twoNodes {
			return "It needs two nodes."
		}
		for _, image := range images {
			if image.source == missing && slices.Contains(need.images, image.shortName()) {
				return "It needs the real " + image.shortName() + " image, which has no stand-in."
			}
		}
	}
	return ""
}

// knownCauses groups failures on the result page, by a part of the spec's name,
// of its message, or of both. The first match counts; none changes an outcome.
var knownCauses = []struct{ spec, message, cause string }{
	{message: "Proa stopped during the spec", cause: "Proa stopped."},
	{message: "SynchronizedBeforeSuite: ", cause: "The suite's own set-up failed."},
	{spec: "ClusterTrustBundleProjection", cause: "Trust bundles and pod certificates are not projected into pods."},
	{spec: "InPlace Resize", cause: "The node does not resize pods."},
	{spec: "Ephemeral Containers", cause: "The node does not run ephemeral containers."},
	{spec: "Sysctls", cause: "The node refuses a field of the pod."},
	{spec: "recreate evicted statefulset", cause: "The node does not refuse a pod whose host port is taken."},
	{spec: "read only busybox", cause: "It expects the words of busybox's shell, and the stand-in's shell is bash."},
	{message: "This node cannot provide", cause: "The node refuses a field of the pod."},
	{spec: "[sig-network] HostPort", message: "Failed to connect", cause: "Host ports are not forwarded."},
	{message: "the server could not find the requested resource", cause: "The API lacks a resource or subresource."},
}

// knownCause returns nothing for a failure that is not in the table.
func knownCause(r result) string {
	for _, known := range knownCauses {
		if strings.Contains(r.name, known.spec) && strings.Contains(r.cause, known.message) {
			return known.cause
		}
	}
	return ""
}
