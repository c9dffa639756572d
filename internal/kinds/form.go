package kinds

import (
	"slices"

	"github.com/proa-project/proa/internal/store"
)

// form ties a kind to the one it is another form of.
type form struct {
	of         *Kind
	keep, show func(store.Object) store.Object
}

// DefineForm makes a kind that serves the objects of another, which have type S,
// in a second form. The two conversions must lose nothing, and may share memory
// with their input.
//
// Of the definition, only Names, Default and Write.Validate are the form's own:
// a write is defaulted, tracked and checked as sent, and then converted and
// passed through the stored kind's rules. Fields maps each of the form's field
// selectors to one of the stored kind's.
func DefineForm[T, S store.Object](of *Kind, d Definition[T], fields map[string]string, keep func(T) S, show func(S) T) *Kind {
	k := Define(d)
	k.Behavior, k.Storage, k.Columns = of.Behavior, of.Storage, of.Columns
	k.Write.Ignored, k.Subresources = of.Write.Ignored, of.Subresources
	for own, stored := range fields {
		k.Fields[own] = of.Fields[stored]
	}
	k.form = &form{
		of:   of,
		keep: func(object store.Object) store.Object { return keep(object.(T)) },
		show: func(object store.Object) store.Object { return show(object.(S)) },
	}
	of.forms = append(of.forms, k)
	return k
}

// Stored returns the kind whose objects the store holds: k, unless that is a second form.
func (k *Kind) Stored() *Kind {
	if k.form != nil {
		return k.form.of
	}
	return k
}

// Forms returns every kind that serves the same objects as k, the stored one first.
func (k *Kind) Forms() []*Kind {
	return slices.Concat([]*Kind{k.Stored()}, k.Stored().forms)
}

// Show returns a stored object, or nil, in this kind's form. It shares memory with its input.
func (k *Kind) Show(stored store.Object) store.Object {
	if k.form == nil || stored == nil {
		return stored
	}
	return k.form.show(stored)
}

// Keep is the inverse of Show.
func (k *Kind) Keep(object store.Object) store.Object {
	if k.form == nil {
		return object
	}
	return k.form.keep(object)
}
