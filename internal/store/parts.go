package store

import (
	"hash/maphash"
	"reflect"
	"sync"
)

const (
	// A store starts with few slots, and has more the more it is written to.
	minPartSlots, maxPartSlots = 1 << 8, 1 << 14
	missesPerSlot              = 32

	maxPartBytes = 4 << 10
	// minPartBytes is more than the tag and length of an empty field.
	minPartBytes = 4
)

// parts remembers decoded fields by their encoding. It shares what no donor has,
// but many objects get at about the same time: the conditions and resources in
// the status of new pods, or a pod that many Services list.
type parts struct {
	mu     sync.Mutex // guards the fields below
	slots  []part     // by hash, the newest taking the place of the last
	misses int
}

type part struct {
	hash  uint64
	field *field
	// These are set only once it was seen twice, as most that is new stays unique.
	data  string
	value reflect.Value
}

// recall returns the value that data decodes to, if that is known. Otherwise it
// says whether to keep the value.
func (p *parts) recall(f *field, data []byte) (value reflect.Value, keep bool) {
	if len(data) < minPartBytes || len(data) > maxPartBytes {
		return value, false
	}
	hash := f.hash(data)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.misses >= missesPerSlot*len(p.slots) && len(p.slots) < maxPartSlots {
		p.slots = make([]part, max(minPartSlots, 2*len(p.slots)))
	}
	slot := p.slot(hash)
	switch {
	case slot.hash != hash || slot.field != f:
		*slot = part{hash: hash, field: f}
		p.misses++
		return value, false
	case slot.data == string(data):
		return slot.value, false
	}
	return value, true
}

// keep copies value, so as not to hold on to the struct that it is a field of.
func (p *parts) keep(f *field, data []byte, value reflect.Value) {
	kept := part{hash: f.hash(data), field: f, data: string(data), value: reflect.ValueOf(value.Interface())}
	p.mu.Lock()
	defer p.mu.Unlock()
	*p.slot(kept.hash) = kept
}

func (p *parts) slot(hash uint64) *part { return &p.slots[hash&uint64(len(p.slots)-1)] }

func (f *field) hash(data []byte) uint64 { return maphash.Bytes(f.seed, data) }
