package store

import (
	"context"
	"fmt"
	"sync"
)

// Disk keeps a local backend's records across restarts.
type Disk interface {
	// Load passes on, in key order, every record whose key starts with prefix.
	Load(prefix string, each func(Record) error) error
	// Revision returns the highest revision ever written, or zero.
	Revision() (int64, error)
	// Write makes all of the records durable, or none. They are in revision order.
	Write([]Record) error
	Close() error
}

// maxBatch bounds the commits that share one write to disk.
const maxBatch = 1024

// local is the backend of a single server. Being the only writer, it can check
// guards against the mirror and never has to read its disk. Commits that arrive
// during one fsync share the next.
type local struct {
	disk    Disk
	mirror  Mirror
	queue   chan *commit // unbuffered, so a commit that was taken is always answered
	closing chan struct{}
	running sync.WaitGroup
}

type commit struct {
	guards []Guard
	ops    []Op
	done   chan error
}

// OnDisk returns the backend of a single server that stores on disk.
func OnDisk(disk Disk) Backend {
	return &local{disk: disk, queue: make(chan *commit), closing: make(chan struct{})}
}

// InMemory returns a backend that keeps nothing beyond the store's own copy.
func InMemory() Backend { return OnDisk(noDisk{}) }

func (l *local) Load(prefix string, each func(Record) error) error { return l.disk.Load(prefix, each) }

func (l *local) Start(mirror Mirror) (int64, error) {
	revision, err := l.disk.Revision()
	if err != nil {
		return 0, err
	}
	revision = max(revision, 1) // to clients, resourceVersion 0 means "any"
	l.mirror = mirror
	l.running.Go(func() { l.run(revision) })
	return revision, nil
}

func (l *local) Commit(ctx context.Context, guards []Guard, ops []Op) error {
	c := &commit{guards: guards, ops: ops, done: make(chan error, 1)}
	select {
	case l.queue <- c:
		return <-c.done
	case <-l.closing:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *local) Close() error {
	close(l.closing)
	l.running.Wait()
	return l.disk.Close()
}

func (l *local) run(revision int64) {
	for {
		var batch []*commit
		select {
		case c := <-l.queue:
			batch = append(batch, c)
		case <-l.closing:
			return
		}
		for waiting := true; waiting && len(batch) < maxBatch; {
			select {
			case c := <-l.queue:
				batch = append(batch, c)
			default:
				waiting = false
			}
		}
		revision = l.write(batch, revision)
	}
}

// write commits a batch after a revision, and returns the last one it used.
func (l *local) write(batch []*commit, revision int64) int64 {
	var (
		snapshot     = l.mirror.Snapshot()
		written      = map[Guard]bool{} // what the batch writes so far, as guards without a revision
		accepted     = make([]bool, len(batch))
		transactions []Transaction
		records      []Record
	)
	for i, c := range batch {
		accepted[i] = true
		for _, guard := range c.guards {
			accepted[i] = accepted[i] && !written[Guard{Resource: guard.Resource, Key: guard.Key}] && guard.Holds(snapshot)
		}
		if !accepted[i] {
			continue
		}
		revision++
		transactions = append(transactions, Transaction{Revision: revision, Ops: c.ops})
		for _, op := range c.ops {
			written[Guard{Resource: op.resource, Key: op.key}] = true
			written[Guard{Resource: op.resource}] = true
			records = append(records, op.Record(revision))
		}
	}
	var err error
	if len(transactions) > 0 {
		if err = l.disk.Write(records); err == nil {
			l.mirror.Apply(transactions)
		} else {
			err = fmt.Errorf("writing to disk: %w", err)
		}
	}
	// Conflicts are answered only now, so that a retry sees what it lost to.
	for i, c := range batch {
		if accepted[i] {
			c.done <- err
		} else {
			c.done <- ErrConflict
		}
	}
	return revision
}

type noDisk struct{}

func (noDisk) Load(string, func(Record) error) error { return nil }
func (noDisk) Revision() (int64, error)              { return 0, nil }
func (noDisk) Write([]Record) error                  { return nil }
func (noDisk) Close() error                          { return nil }
