package main

import "strings"

// knownCauses groups failures on the result page, by a part of the spec's name,
// of its message, or of both. The first match counts; none changes an outcome.
var knownCauses = []struct{ spec, message, cause string }{
	{message: "Proa stopped during the spec", cause: "Proa stopped."},
	{message: "SynchronizedBeforeSuite: ", cause: "The suite's own set-up failed."},
	{spec: "read only busybox", cause: "It expects the words of busybox's shell, and the stand-in's shell is bash."},
	{message: "This node cannot provide", cause: "The node refuses a field of the pod."},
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
