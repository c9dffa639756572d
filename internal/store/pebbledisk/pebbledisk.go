// Package pebbledisk keeps a store's records in a pebble database.
//
// A value is the record's revision and expiry, eight big-endian bytes each,
// followed by the encoded object.
package pebbledisk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/proa-project/proa/internal/store"
)

const (
	// revisionKey holds the highest revision written. Without it, deleting the
	// newest object and restarting would make revisions go back.
	revisionKey = "/proa/revision"
	headerSize  = 16
)

// Disk is a store.Disk.
type Disk struct {
	db *pebble.DB
}

// Open opens or creates the database in a folder.
func Open(dir string, log *slog.Logger) (*Disk, error) {
	return OpenFS(vfs.Default, dir, log)
}

// OpenFS is Open on any file system, such as one that can simulate a power cut.
func OpenFS(fs vfs.FS, dir string, log *slog.Logger) (*Disk, error) {
	db, err := pebble.Open(dir, &pebble.Options{
		FS:     fs, // given outright, so that pebble starts no disk-health tickers
		Logger: logger{log},
		// Pinned, so that a newer library does not change what is on disk.
		FormatMajorVersion: pebble.FormatTableFormatV6,
		// Records are read once, at start-up.
		CacheSize:             1 << 20,
		MemTableSize:          16 << 20,
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 48,
	})
	if err != nil {
		return nil, fmt.Errorf("opening the database in %s: %w", dir, err)
	}
	return &Disk{db: db}, nil
}

func (d *Disk) Load(prefix string, each func(store.Record) error) (err error) {
	// Keys are UTF-8, which never has the byte 0xff.
	iter, err := d.db.NewIter(&pebble.IterOptions{LowerBound: []byte(prefix), UpperBound: []byte(prefix + "\xff")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	for iter.First(); iter.Valid(); iter.Next() {
		value, err := iter.ValueAndErr()
		if err != nil {
			return err
		}
		if len(value) < headerSize {
			return fmt.Errorf("the value of %s is cut short", iter.Key())
		}
		if err := each(store.Record{
			Key:      string(iter.Key()),
			Revision: int64(binary.BigEndian.Uint64(value)),
			Expires:  int64(binary.BigEndian.Uint64(value[8:])),
			Value:    value[headerSize:],
		}); err != nil {
			return err
		}
	}
	return nil
}

func (d *Disk) Revision() (int64, error) {
	value, closer, err := d.db.Get([]byte(revisionKey))
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer closer.Close()
	if len(value) != 8 {
		return 0, errors.New("the stored revision is damaged")
	}
	return int64(binary.BigEndian.Uint64(value)), nil
}

func (d *Disk) Write(records []store.Record) error {
	batch := d.db.NewBatch()
	defer batch.Close()
	for _, record := range records {
		if err := add(batch, record); err != nil {
			return err
		}
	}
	highest := binary.BigEndian.AppendUint64(nil, uint64(records[len(records)-1].Revision))
	if err := batch.Set([]byte(revisionKey), highest, nil); err != nil {
		return err
	}
	return batch.Commit(pebble.Sync)
}

func add(batch *pebble.Batch, record store.Record) error {
	if record.Value == nil {
		return batch.Delete([]byte(record.Key), nil)
	}
	op := batch.SetDeferred(len(record.Key), headerSize+len(record.Value))
	copy(op.Key, record.Key)
	binary.BigEndian.PutUint64(op.Value, uint64(record.Revision))
	binary.BigEndian.PutUint64(op.Value[8:], uint64(record.Expires))
	copy(op.Value[headerSize:], record.Value)
	return op.Finish()
}

func (d *Disk) Close() error { return d.db.Close() }

type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }

func (l logger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return: pebble calls it when it can no longer tell what is on disk.
func (l logger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
