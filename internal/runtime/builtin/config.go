// Package builtin is Proa's own container runtime: overlayfs for the files,
// bind-mounted namespaces for the sandbox, and runc, started by the node's
// supervisor, for the processes. It needs Linux and root.
//
// Its folder is the record of what runs. Memory holds only a copy, which Open
// rebuilds, so the process may be killed at any point.
package builtin

import (
	"log/slog"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
)

// Config says where a runtime keeps its state and what it works with.
type Config struct {
	// Dir belongs to the runtime alone. Its path also names the root cgroup.
	Dir     string
	Images  *image.Store
	Network runtime.Network
	// Supervisor is a command that passes further arguments to supervisor.Main.
	Supervisor []string
	Log        *slog.Logger // nil for none
}
