package ownership

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/proa-project/proa/internal/apischema"
)

// journal lists the paths at which two objects differ, depth first. It is much
// cheaper to make than field sets, which a remembered outcome does not need.
type journal struct {
	visits []visit
	wrote  bool
	text   []byte // the visits, spelled so that no two journals read alike

	// Made on first use.
	written, removed *fieldpath.Set
}

// visit is a value that differs, or that holds one.
type visit struct {
	depth int // of its path, whose earlier steps are those of earlier visits
	step  step
	fate  fate
}

type fate byte

const (
	passed  fate = '/'
	written fate = '+'
	removed fate = '-'
)

// step leads to a field or a map's entry by name, or to an item of a list by key.
type step struct {
	name string
	list *shape
	key  []scalar // one for each of the list's keys, or the item itself in a set
}

// scalar is a value that can be a key: a string or an integer.
type scalar struct {
	text     string
	number   int64
	isNumber bool
}

func (s scalar) compare(other scalar) int {
	return cmp.Or(strings.Compare(s.text, other.text), cmp.Compare(s.number, other.number))
}

func (s scalar) value() value.Value {
	if s.isNumber {
		return value.NewValueInterface(s.number)
	}
	return value.NewValueInterface(s.text)
}

func (s step) element() fieldpath.PathElement {
	switch {
	case s.list == nil:
		return fieldpath.PathElement{FieldName: new(s.name)}
	case s.list.Strategy == apischema.Set:
		return fieldpath.PathElement{Value: new(s.key[0].value())}
	}
	key := make(value.FieldList, len(s.key))
	for i, part := range s.key {
		key[i] = value.Field{Name: s.list.Keys[i].Name, Value: part.value()}
	}
	return fieldpath.PathElement{Key: &key}
}

func (j *journal) add(depth int, s step, f fate) {
	j.visits, j.wrote = append(j.visits, visit{depth, s, f}), j.wrote || f == written
}

// digest stands for a text. It is cryptographic, because users choose the texts.
type digest [sha256.Size]byte

// digest is the same for two journals only if their paths are.
func (j *journal) digest() digest {
	text := j.text[:0]
	for _, v := range j.visits {
		text = binary.AppendUvarint(text, uint64(v.depth))
		text = appendText(append(text, byte(v.fate), byte(len(v.step.key))), v.step.name)
		for i, part := range v.step.key {
			name := ""
			if v.step.list.Strategy != apischema.Set {
				name = v.step.list.Keys[i].Name
			}
			if text = appendText(text, name); part.isNumber {
				text = binary.AppendVarint(append(text, '#'), part.number)
			} else {
				text = appendText(append(text, '$'), part.text)
			}
		}
	}
	j.text = text
	return sha256.Sum256(text)
}

// appendText puts the length first, so that no text can pass for more of the journal.
func appendText(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

func (j *journal) sets() (wrote, lost *fieldpath.Set) {
	if j.written == nil {
		j.written, j.removed = fieldpath.NewSet(), fieldpath.NewSet()
		var path fieldpath.Path
		for _, v := range j.visits {
			switch path = append(path[:v.depth], v.step.element()); v.fate {
			case written:
				j.written.Insert(path)
			case removed:
				j.removed.Insert(path)
			}
		}
	}
	return j.written, j.removed
}
