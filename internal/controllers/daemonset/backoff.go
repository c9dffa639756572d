package daemonset

import (
	"maps"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/store"
)

// A node that refuses a pod fails it at once, so replacing it without pause would never end.
const (
	firstBackoff = time.Second
	maxBackoff   = 15 * time.Minute
)

// backoff is how long the next pod that ends on a node is left there.
type backoff struct {
	delay time.Duration
	until time.Time
}

// backoffs are one set's, by node. Only that set's passes touch them.
type backoffs map[string]backoff

func (b backoffs) extend(node string, now time.Time) {
	delay := min(max(2*b[node].delay, firstBackoff), maxBackoff)
	b[node] = backoff{delay, now.Add(delay)}
}

// failures holds the back-offs of all sets. The zero value is empty.
type failures struct {
	mu   sync.Mutex // guards sets
	sets map[store.Key]specFailures
}

type specFailures struct {
	uid        types.UID
	generation int64
	backoffs   backoffs
}

// of returns a set's back-offs. They start afresh with a new spec, which may be
// the cure, and on a node that has been quiet for long.
func (f *failures) of(set *appsv1.DaemonSet, now time.Time) backoffs {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sets == nil {
		f.sets = map[store.Key]specFailures{}
	}
	known := f.sets[store.KeyOf(set)]
	if known.uid != set.UID || known.generation != set.Generation {
		known = specFailures{set.UID, set.Generation, backoffs{}}
		f.sets[store.KeyOf(set)] = known
	}
	maps.DeleteFunc(known.backoffs, func(_ string, b backoff) bool { return now.Sub(b.until) > maxBackoff })
	return known.backoffs
}

func (f *failures) forget(key store.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.sets, key)
}
