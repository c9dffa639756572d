// Package core describes the kinds of the API group that has no name.
package core

import (
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/kinds/core/pod"
	"github.com/proa-project/proa/internal/kinds/core/service"
	"github.com/proa-project/proa/internal/kinds/core/volume"
)

// Kinds returns the group's kinds.
func Kinds() []*kinds.Kind {
	return []*kinds.Kind{
		configMap(), endpoints(), event(), limitRange(), namespace(), node(), volume.ClaimKind(), volume.Kind(),
		pod.Kind(), resourceQuota(), secret(), serviceAccount(), service.Kind(),
	}
}

// Pending returns the kinds that are described but not yet served.
func Pending() []*kinds.Kind { return []*kinds.Kind{podTemplate(), replicationController()} }
