package encryption

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/proa-project/proa/internal/store"
)

// rewriters is how many outdated records are rewritten at once.
const rewriters = 32

// WrapShared is Wrap for storage that several servers share. Each of them must
// be able to read what the others write.
func (c Config) WrapShared(ctx context.Context, inner store.Shared) (store.Shared, error) {
	s := &shared{Shared: inner, config: c}
	if len(c.rules) > 0 {
		if err := s.refresh(ctx); err != nil {
			return nil, errors.Join(err, inner.Close())
		}
	}
	return s, nil
}

type shared struct {
	store.Shared
	config Config
}

func (s *shared) refresh(ctx context.Context) error {
	var outdated []store.Record
	_, err := s.Shared.Load(ctx, func(record store.Record) error {
		plain, current, err := s.config.decrypt(record)
		if err == nil && !current {
			record.Value = plain
			outdated = append(outdated, record)
		}
		return err
	})
	if err != nil {
		return err
	}
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(rewriters)
	for _, record := range outdated {
		writes.Go(func() error {
			_, err := s.Write(ctx, []store.Condition{{Key: record.Key, Revision: record.Revision}}, []store.Edit{{Key: record.Key, Value: record.Value}})
			if errors.Is(err, store.ErrConflict) {
				return nil // another server has written it since
			}
			return err
		})
	}
	return writes.Wait()
}

func (s *shared) Load(ctx context.Context, each func(store.Record) error) (int64, error) {
	return s.Shared.Load(ctx, func(record store.Record) error {
		if err := s.open(&record); err != nil {
			return err
		}
		return each(record)
	})
}

func (s *shared) Follow(ctx context.Context, after int64, each func([]store.Record) error) error {
	return s.Shared.Follow(ctx, after, func(records []store.Record) error {
		for i := range records {
			if err := s.open(&records[i]); err != nil {
				return err
			}
		}
		return each(records)
	})
}

func (s *shared) open(record *store.Record) (err error) {
	if bytes.HasPrefix(record.Value, []byte(marker)) {
		record.Value, _, err = s.config.decrypt(*record)
	}
	return err
}

func (s *shared) Write(ctx context.Context, conditions []store.Condition, edits []store.Edit) (_ int64, err error) {
	edits = slices.Clone(edits)
	for i, edit := range edits {
		if edits[i].Value, err = s.config.encrypt(edit.Key, edit.Value); err != nil {
			return 0, err
		}
	}
	return s.Shared.Write(ctx, conditions, edits)
}
