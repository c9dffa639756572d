// Package robustness records what clients of the real API see while faults are
// injected, and checks it. It knows nothing of any fault: a test supplies
// servers and a function that harms and heals them, and calls [Run].
package robustness

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// keys is how many objects the clients contend for.
const keys = 4

// Object is one version of an object. The zero Object is an absent one.
type Object struct {
	// Value is unique to the write that made this version.
	Value string
	// Previous is the value that the write replaced, so that overwriting a lost write does not hide the loss.
	Previous string
	Revision int64
}

// State is all the objects, by key.
type State [keys]Object

// Verb is what a request does.
type Verb string

// The verbs. Update and Delete are conditional on a version that the client has seen.
const (
	Get    Verb = "get"
	List   Verb = "list"
	Create Verb = "create"
	Update Verb = "update"
	Patch  Verb = "patch"
	Delete Verb = "delete"
)

func (v Verb) writes() bool { return v != Get && v != List }

// Outcome is how a request ended.
type Outcome string

// The outcomes. A write that is Unknown may take effect at any later time, or
// never. One that is Refused must never.
const (
	OK       Outcome = "ok"
	NotFound Outcome = "not found"
	Exists   Outcome = "exists"
	Conflict Outcome = "conflict"
	Refused  Outcome = "refused"
	Unknown  Outcome = "unknown"
)

// Operation is a request and its answer.
type Operation struct {
	Client, Server int
	Call, Return   time.Duration // since the start of the run

	Verb     Verb
	Key      int
	Value    string // to write
	Expected Object // by an update or a deletion

	Outcome Outcome
	Object  Object // that was read or written
	Listed  State
	// Revision is that of the list or the object, or zero if the answer has none.
	Revision int64
}

func (o Operation) String() string {
	return fmt.Sprintf("client %d, server %d, %v to %v: %s key %d %q over %q: %s at %d",
		o.Client, o.Server, o.Call, o.Return, o.Verb, o.Key, o.Value, o.Expected.Value, o.Outcome, o.Revision)
}

// Event is what a watch delivered. A bookmark has only a revision, and a
// deletion has the last value with the deletion's revision.
type Event struct {
	Type watch.EventType
	Key  int
	Object
}

// Watch is a list and all the events that followed it, across resumptions on any server.
type Watch struct {
	// Only is the one key that was selected, or allKeys.
	Only     int
	Revision int64
	Listed   State
	Events   []Event
	// Resumed counts the requests after the first that delivered something.
	Resumed int
}

const allKeys = -1

func (w Watch) selects(key int) bool { return w.Only == allKeys || w.Only == key }

// progress returns the revision up to which the watch claims to have told everything.
func (w Watch) progress() int64 {
	if len(w.Events) == 0 {
		return w.Revision
	}
	return w.Events[len(w.Events)-1].Revision
}

// History is all that the clients of one run saw.
type History struct {
	Operations []Operation
	Watches    []Watch
}

// Totals counts what histories hold, so that a test can tell that its checks had something to check.
type Totals struct {
	Operations, Acknowledged, Unknown, Refused, Events, Bookmarks, Resumed int
}

// Add counts a history.
func (t *Totals) Add(h History) {
	t.Operations += len(h.Operations)
	for _, op := range h.Operations {
		switch {
		case !op.Verb.writes():
		case op.Outcome == OK:
			t.Acknowledged++
		case op.Outcome == Unknown:
			t.Unknown++
		case op.Outcome == Refused:
			t.Refused++
		}
	}
	for _, w := range h.Watches {
		t.Resumed += w.Resumed
		for _, event := range w.Events {
			if event.Type == watch.Bookmark {
				t.Bookmarks++
			} else {
				t.Events++
			}
		}
	}
}
