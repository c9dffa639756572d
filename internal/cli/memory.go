package cli

import (
	"os"
	"runtime/debug"
)

// gcPercent trades a little CPU for a quarter less memory than Go's 100: nearly
// all of the heap is objects that stay.
const gcPercent = 50

// tuneMemory leaves a user's own GOGC alone.
func tuneMemory() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
