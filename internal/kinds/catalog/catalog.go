// Package catalog lists the kinds that are built into the server.
package catalog

import (
	"slices"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/kinds/apps"
	"github.com/proa-project/proa/internal/kinds/coordination"
	"github.com/proa-project/proa/internal/kinds/core"
	"github.com/proa-project/proa/internal/kinds/discovery"
	"github.com/proa-project/proa/internal/kinds/networking"
	"github.com/proa-project/proa/internal/kinds/rbac"
)

// Builtin returns a new set of the built-in kinds. Its groups are in Kubernetes'
// order of discovery, by which clients resolve a name that several groups have.
func Builtin() *kinds.Set {
	return kinds.NewSet(slices.Concat(
		core.Kinds(),
		apps.Kinds(),
		networking.Kinds(),
		rbac.Kinds(),
		coordination.Kinds(),
		discovery.Kinds(),
	)...)
}
