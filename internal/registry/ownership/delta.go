package ownership

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/proa-project/proa/internal/apischema"
)

// delta is the difference between two versions of an object.
type delta struct {
	journal
	// ambiguous is set if a changed list has items that its keys cannot tell apart.
	ambiguous bool
	depth     int // of the values being compared
}

// descend records how the value at a step changed. The zero Value is one that is absent.
func (d *delta) descend(step fieldpath.PathElement, sh *shape, before, after reflect.Value) {
	if sh.equal(before, after) {
		return
	}
	was, is := content(before), content(after)
	whole := sh.Strategy == apischema.Atomic || (sh.hollow(was) && sh.hollow(is))
	switch {
	case !after.IsValid():
		d.add(d.depth, step, removed)
	case !before.IsValid() || whole:
		d.add(d.depth, step, written)
	default:
		d.add(d.depth, step, passed)
	}
	if !whole {
		d.depth++
		d.compare(sh, was, is)
		d.depth--
	}
}

// compare records how the parts of a struct, map or list changed.
func (d *delta) compare(sh *shape, was, is reflect.Value) {
	switch sh.kind {
	case reflect.Struct:
		for i := range sh.fields {
			f := &sh.fields[i]
			d.descend(fieldpath.PathElement{FieldName: &f.name}, f.shape, f.in(was), f.in(is))
		}
	case reflect.Map:
		d.compareMaps(sh, was, is)
	default:
		d.compareLists(sh, was, is)
	}
}

func (d *delta) compareMaps(sh *shape, was, is reflect.Value) {
	lookUp := func(m, key reflect.Value) reflect.Value {
		if !m.IsValid() {
			return m
		}
		return m.MapIndex(key)
	}
	for side, m := range []reflect.Value{was, is} {
		if !m.IsValid() {
			continue
		}
		keys := m.MapKeys()
		// In a set order, so that like changes have one journal.
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			if before := lookUp(was, key); side == 0 || !before.IsValid() {
				d.descend(fieldpath.PathElement{FieldName: new(key.String())}, sh.item, before, lookUp(is, key))
			}
		}
	}
}

// listItem is an item of a list, with the step of a path that leads to it.
type listItem struct {
	step  fieldpath.PathElement
	value reflect.Value
}

// compareLists pairs up the items of two sets or keyed lists, whatever their order.
func (d *delta) compareLists(sh *shape, was, is reflect.Value) {
	before, after := d.sortedItems(sh, was), d.sortedItems(sh, is)
	for len(before) > 0 || len(after) > 0 {
		order := len(after) - len(before) // right if one of them has run out
		if len(before) > 0 && len(after) > 0 {
			order = before[0].step.Compare(after[0].step)
		}
		var old, current listItem
		var step fieldpath.PathElement
		if order <= 0 {
			old, before = before[0], before[1:]
			step = old.step
		}
		if order >= 0 {
			current, after = after[0], after[1:]
			step = current.step
		}
		d.descend(step, sh.item, old.value, current.value)
	}
}

func (d *delta) sortedItems(sh *shape, list reflect.Value) []listItem {
	if !list.IsValid() {
		return nil
	}
	items := make([]listItem, list.Len())
	for i := range items {
		items[i].value = list.Index(i)
		if sh.Strategy == apischema.Set {
			items[i].step.Value = new(scalar(items[i].value))
		} else {
			items[i].step.Key = d.keyOf(sh, items[i].value)
		}
	}
	slices.SortFunc(items, func(a, b listItem) int { return a.step.Compare(b.step) })
	for i := 1; i < len(items); i++ {
		d.ambiguous = d.ambiguous || items[i].step.Equals(items[i-1].step)
	}
	return items
}

func (d *delta) keyOf(sh *shape, item reflect.Value) *value.FieldList {
	key := make(value.FieldList, 0, len(sh.Keys))
	for _, part := range sh.Keys {
		f := &sh.item.fields[slices.IndexFunc(sh.item.fields, func(f field) bool { return f.name == part.Name })]
		switch v := content(f.in(item)); {
		case v.IsValid():
			key = append(key, value.Field{Name: part.Name, Value: scalar(v)})
		case !part.HasDefault:
			d.ambiguous = true
		case item.FieldByIndex(f.index).CanInt():
			number, _ := strconv.ParseInt(part.Default, 10, 64)
			key = append(key, value.Field{Name: part.Name, Value: value.NewValueInterface(number)})
		default:
			key = append(key, value.Field{Name: part.Name, Value: value.NewValueInterface(part.Default)})
		}
	}
	return &key
}

// scalar returns a value that can be a key: a string or an integer.
func scalar(v reflect.Value) value.Value {
	if v.CanInt() {
		return value.NewValueInterface(v.Int())
	}
	return value.NewValueInterface(v.String())
}

// hollow reports whether a struct, map or list has nothing in it.
func (sh *shape) hollow(v reflect.Value) bool {
	if !v.IsValid() {
		return true
	}
	if sh.kind != reflect.Struct {
		return v.Len() == 0
	}
	for i := range sh.fields {
		if sh.fields[i].in(v).IsValid() {
			return false
		}
	}
	return true
}
