package registry

import (
	"context"
	"runtime"
)

// Yield lets all that is ready to run go first. The server's own work calls it
// before each step, so that users wait for none of it, however much there is.
//
// Go has no priorities: a request would queue behind every runnable goroutine,
// at each of its hops. So callers park here, and one at a time rejoins the
// runtime's global queue, which a thread turns to when it has nothing else to do.
func (r *Registry) Yield(ctx context.Context) error {
	select {
	case r.yielding <- struct{}{}:
		runtime.Gosched()
		<-r.yielding
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
