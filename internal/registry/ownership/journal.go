package ownership

import (
	"strconv"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// journal lists the paths at which two objects differ, depth first. It is much
// cheaper to make than field sets, which a remembered outcome does not need.
type journal struct {
	visits []visit
	wrote  bool

	// Made on first use.
	text             string
	written, removed *fieldpath.Set
}

// visit is a value that differs, or that holds one.
type visit struct {
	depth int // of its path, whose earlier steps are those of earlier visits
	step  fieldpath.PathElement
	fate  fate
}

type fate byte

const (
	passed  fate = '/'
	written fate = '+'
	removed fate = '-'
)

func (j *journal) add(depth int, step fieldpath.PathElement, f fate) {
	j.visits, j.wrote = append(j.visits, visit{depth, step, f}), j.wrote || f == written
}

// key is the same for two journals only if their paths are.
func (j *journal) key() string {
	if j.text != "" {
		return j.text
	}
	key := make([]byte, 0, 24*len(j.visits))
	for _, v := range j.visits {
		key = append(strconv.AppendInt(append(key, ' '), int64(v.depth), 10), byte(v.fate))
		switch step := v.step; {
		case step.FieldName != nil:
			key = appendText(append(key, 'f'), *step.FieldName)
		case step.Value != nil:
			key = appendScalar(append(key, 'v'), *step.Value)
		default:
			for _, part := range *step.Key {
				key = appendScalar(appendText(append(key, 'k'), part.Name), part.Value)
			}
		}
	}
	j.text = string(key)
	return j.text
}

// appendText puts the length first, so that no text can pass for more of the key.
func appendText(key []byte, text string) []byte {
	return append(append(strconv.AppendInt(key, int64(len(text)), 10), ':'), text...)
}

func appendScalar(key []byte, v value.Value) []byte {
	if v.IsInt() {
		return strconv.AppendInt(append(key, '#'), v.AsInt(), 10)
	}
	return appendText(append(key, '$'), v.AsString())
}

func (j *journal) sets() (wrote, lost *fieldpath.Set) {
	if j.written == nil {
		j.written, j.removed = fieldpath.NewSet(), fieldpath.NewSet()
		var path fieldpath.Path
		for _, v := range j.visits {
			switch path = append(path[:v.depth], v.step); v.fate {
			case written:
				j.written.Insert(path)
			case removed:
				j.removed.Insert(path)
			}
		}
	}
	return j.written, j.removed
}
