package store

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// expiryGrain is the least time between two sweeps of a resource.
	expiryGrain = time.Minute
	// expiryWriters is how many deletions may share an fsync.
	expiryWriters = 64
)

// expire deletes a resource's objects as their time runs out. A write never has
// to wake it: what is written later expires after anything it is waiting for.
func (s *Store) expire(ctx context.Context, resource *Resource) {
	for {
		now := s.clock.Now()
		wait := resource.TTL
		var deletions errgroup.Group
		deletions.SetLimit(expiryWriters)
		for entry := range s.Snapshot().Table(resource).Scan(Range{}) {
			if left := time.Unix(entry.expires, 0).Sub(now); left > 0 {
				wait = min(wait, left)
			} else {
				deletions.Go(func() error { return s.Commit(ctx, nil, Delete(resource, entry)) })
			}
		}
		if deletions.Wait() != nil {
			wait = 0 // the object was renewed or the backend is failing: look again soon
		}
		timer := s.clock.NewTimer(max(wait-s.clock.Since(now), expiryGrain))
		select {
		case <-timer.C():
		case <-ctx.Done():
			timer.Stop()
			return
		}
	}
}
