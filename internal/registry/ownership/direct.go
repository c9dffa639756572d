package ownership

import (
	"cmp"
	"crypto/sha256"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/proa-project/proa/internal/apischema"
	"github.com/proa-project/proa/internal/store"
)

const (
	fieldsType = "FieldsV1"
	// maxUpdaters is the number of entries above which the library folds old ones together.
	maxUpdaters = 10
	// A few field sets, none of them large, account for most objects.
	rememberedSets, maxRememberedBytes = 512, 16 << 10
)

// unowned is the metadata that the server keeps and no manager owns.
var unowned = []string{"name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"}

// direct tracks ordinary updates by comparing typed objects, at a small part of
// the library's cost. It declines the rare cases, and a property test holds its
// answers equal to the library's.
type direct struct {
	parsed  *lru.Cache // from a field set's JSON to its *fieldpath.Set, which never changes
	answers *lru.Cache // from a question to its *metav1.FieldsV1, which never changes

	mu      sync.Mutex // guards the fields below
	shapes  shapes
	byRoute map[route]*shape
}

func newDirect() *direct {
	return &direct{
		parsed:  lru.New(rememberedSets),
		answers: lru.New(rememberedSets),
		shapes:  shapes{rules: apischema.MergingRules(), byType: map[reflect.Type]*shape{}},
		byRoute: map[route]*shape{},
	}
}

// update returns object's managed fields, or false if the library must decide.
func (d *direct) update(w Write, object, stored store.Object) ([]metav1.ManagedFieldsEntry, bool) {
	if w.Kind.Custom != nil {
		return nil, false
	}
	creating := stored == nil
	if creating {
		stored = w.Kind.New()
	}
	entries, version := stored.GetManagedFields(), w.Kind.GroupVersion.String()
	if sent := object.GetManagedFields(); sent != nil && w.Subresource == "" && (len(sent) == 0 || !slices.EqualFunc(sent, entries, sameEntry)) {
		return nil, false // the client is editing the entries themselves
	}
	if len(entries) == 0 && !creating {
		return nil, true // tracking was turned off, and stays so until the next apply
	}
	if len(entries) >= maxUpdaters || slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.APIVersion != version || e.FieldsType != fieldsType || e.FieldsV1 == nil
	}) {
		return nil, false
	}

	change := deltas.Get().(*delta)
	defer change.release()
	change.compare(d.shapeOf(w), reflect.ValueOf(stored).Elem(), reflect.ValueOf(object).Elem())
	if change.ambiguous {
		return nil, false
	}
	writer := metav1.ManagedFieldsEntry{
		Manager: cmp.Or(w.Manager, "unknown"), Operation: metav1.ManagedFieldsOperationUpdate,
		APIVersion: version, Subresource: w.Subresource, FieldsType: fieldsType, Time: new(w.Time),
	}
	updated, err := d.transfer(entries, writer, &change.journal)
	return updated, err == nil
}

// transfer gives a writer the fields it wrote, and takes them and the removed ones from all others.
func (d *direct) transfer(entries []metav1.ManagedFieldsEntry, writer metav1.ManagedFieldsEntry, change *journal) (_ []metav1.ManagedFieldsEntry, err error) {
	updated, paths := make([]metav1.ManagedFieldsEntry, 0, len(entries)+1), change.digest()
	for _, entry := range entries {
		if change.wrote && entry.Manager == writer.Manager && entry.Operation == writer.Operation && entry.Subresource == writer.Subresource {
			writer.FieldsV1 = entry.FieldsV1
		} else if entry.FieldsV1, err = d.after(change, paths, entry.FieldsV1, false); err != nil {
			return nil, err
		} else if entry.FieldsV1 != nil {
			updated = append(updated, entry)
		}
	}
	if change.wrote {
		if writer.FieldsV1, err = d.after(change, paths, writer.FieldsV1, true); err != nil {
			return nil, err
		}
		updated = append(updated, writer)
	}
	slices.SortFunc(updated, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(seconds(a.Time), seconds(b.Time)),
			cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
	})
	return updated, nil
}

// question is all that the result of after depends on.
type question struct {
	change, fields digest
	writer         bool
}

// after returns what a manager owns after a change, given what it did before.
// Nil is nothing. Objects of one template all ask the same.
func (d *direct) after(change *journal, paths digest, fields *metav1.FieldsV1, writer bool) (_ *metav1.FieldsV1, err error) {
	q := question{change: paths, writer: writer}
	if fields != nil {
		q.fields = sha256.Sum256(fields.GetRawBytes())
	}
	if answer, ok := d.answers.Get(q); ok {
		return answer.(*metav1.FieldsV1), nil
	}
	was := fieldpath.NewSet()
	if fields != nil {
		if was, err = d.parse(fields); err != nil {
			return nil, err
		}
	}

	written, removed := change.sets()
	is := was.Difference(removed)
	if writer {
		is = is.Union(written)
	} else {
		is = is.Difference(written)
	}
	if is.Empty() {
		fields = nil
	} else if !is.Equals(was) {
		fields, err = d.encode(is)
	}
	if err == nil && (fields == nil || len(fields.GetRawBytes()) <= maxRememberedBytes) {
		d.answers.Add(q, fields)
	}
	return fields, err
}

func (d *direct) parse(fields *metav1.FieldsV1) (*fieldpath.Set, error) {
	text := fields.GetRawString()
	if set, ok := d.parsed.Get(text); ok {
		return set.(*fieldpath.Set), nil
	}
	set := fieldpath.NewSet()
	if err := set.FromJSON(fields.GetRawReader()); err != nil {
		return nil, err
	}
	if len(text) <= maxRememberedBytes {
		d.parsed.Add(text, set)
	}
	return set, nil
}

func (d *direct) encode(set *fieldpath.Set) (*metav1.FieldsV1, error) {
	text, err := set.ToJSON()
	return metav1.NewFieldsV1(string(text)), err
}

// shapeOf returns the shape of all that a write can come to own.
func (d *direct) shapeOf(w Write) *shape {
	d.mu.Lock()
	defer d.mu.Unlock()
	sh := d.byRoute[route{w.Kind, w.Subresource}]
	if sh == nil {
		sh = d.shapes.of(w.Kind.Type).without([]string{"apiVersion"}).without([]string{"kind"})
		for _, name := range unowned {
			sh = sh.without([]string{"metadata", name})
		}
		for _, path := range w.Ignored {
			sh = sh.without(path)
		}
		d.byRoute[route{w.Kind, w.Subresource}] = sh
	}
	return sh
}

func sameEntry(a, b metav1.ManagedFieldsEntry) bool {
	return SameButForTime(a, b) && a.Time.Equal(b.Time)
}

// SameButForTime reports whether two entries give the same fields to the same manager.
func SameButForTime(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.APIVersion == b.APIVersion && a.Subresource == b.Subresource &&
		a.FieldsType == b.FieldsType && a.FieldsV1 != nil && b.FieldsV1 != nil && a.FieldsV1.Equal(*b.FieldsV1)
}

func seconds(t *metav1.Time) int64 {
	if t == nil {
		return 0
	}
	return t.Unix()
}
