package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/auth/pki"
	"github.com/proa-project/proa/internal/backup"
	"github.com/proa-project/proa/internal/custom"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/kinds/catalog"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/encryption"
	"github.com/proa-project/proa/internal/store/pebbledisk"
)

const (
	// restoringFolder becomes the store's once a restore is complete. While it is there, no server starts.
	restoringFolder = "restoring"
	// revisionLeap is more than the old cluster can have written since its backup.
	revisionLeap = 1_000_000_000
	restoreBatch = 256
)

// RestoreConfig says what is restored, and where to.
type RestoreConfig struct {
	// File is a backup, or an etcd snapshot of upstream Kubernetes.
	File string
	// DataDir is the target, unless Etcd has servers.
	DataDir string
	Etcd    EtcdConfig
	// EncryptionFile opens what is encrypted, and says how it is to be stored.
	EncryptionFile string
	// DropUnreadable leaves out what Proa cannot hold, instead of refusing the file.
	DropUnreadable bool
	Clock          clock.PassiveClock // nil for the real one
}

// Restored describes a restore.
type Restored struct {
	backup.Plan
	// NewKeys is set if the file had none.
	NewKeys bool
}

// Restore loads a file into an empty data folder or etcd. It reads and checks
// all of the file before it changes anything.
func Restore(ctx context.Context, config RestoreConfig) (restored Restored, err error) {
	config.Clock = cmp.Or[clock.PassiveClock](config.Clock, clock.RealClock{})
	contents, err := backup.ReadFile(config.File)
	if err != nil {
		return restored, err
	}
	if restored.Plan, err = config.plan(contents); err != nil {
		return restored, err
	}
	var keys pki.Keys
	if restored.NewKeys = contents.Keys == nil; restored.NewKeys {
		keys, err = pki.NewKeys(config.Clock)
	} else {
		keys = pki.Keys(*contents.Keys)
		_, _, err = keys.Authorities(config.Clock)
	}
	if err != nil {
		return restored, err
	}
	// The time puts a second restore of one file past the first, and past all that it wrote.
	after := max(contents.Revision+revisionLeap, config.Clock.Now().UnixMicro())
	if len(config.Etcd.Servers) > 0 {
		return restored, restoreEtcd(ctx, config.Etcd, keys, restored.Records, after)
	}
	return restored, restoreFolder(ctx, config.DataDir, keys, restored.Records, after)
}

func (c RestoreConfig) plan(contents backup.Contents) (plan backup.Plan, err error) {
	served := kinds.NewSet(append(catalog.Builtin().Served(), custom.DefinitionKind())...)
	var secrecy encryption.Config
	if c.EncryptionFile != "" {
		if secrecy, err = loadEncryption(c.EncryptionFile, served); err != nil {
			return plan, fmt.Errorf("--encryption-provider-config %s: %w", c.EncryptionFile, err)
		}
	}
	if plan, err = contents.Plan(served, secrecy, c.Clock.Now()); err == nil && len(plan.Unreadable) > 0 && !c.DropUnreadable {
		err = fmt.Errorf("%s holds what cannot be restored: %s. Give --drop-unreadable to go on without it", c.File, strings.Join(plan.Unreadable, "; "))
	}
	return plan, err
}

func restoreEtcd(ctx context.Context, config EtcdConfig, keys pki.Keys, records []store.Record, after int64) error {
	client, err := config.Open(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	sealed, err := keys.Seal(config.Token)
	if err != nil {
		return err
	}
	return client.Restore(ctx, records, sealed, after)
}

func restoreFolder(ctx context.Context, dir string, keys pki.Keys, records []store.Record, after int64) error {
	if err := checkEmpty(dir); err != nil {
		return err
	}
	unlock, err := ClaimDataDir(dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := checkEmpty(dir); err != nil { // a server may have come and gone
		return err
	}
	staging := filepath.Join(dir, restoringFolder)
	for _, step := range []func() error{
		func() error { return os.RemoveAll(filepath.Join(dir, pkiFolder)) },
		func() error { return os.RemoveAll(staging) },
		func() error { return os.Mkdir(staging, 0o700) },
		func() error { return syncFolder(dir) },
		func() error { return keys.Save(filepath.Join(dir, pkiFolder)) },
		func() error { return syncFolder(filepath.Join(dir, pkiFolder)) },
		func() error { return fill(ctx, staging, records, after) },
		func() error { return os.Rename(staging, filepath.Join(dir, storeFolder)) },
		func() error { return syncFolder(dir) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("the restore is unfinished, and must be run again: %w", err)
		}
	}
	return nil
}

// checkEmpty overlooks what an interrupted restore leaves.
func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	harmless := []string{"lost+found", formatFile, lockFile}
	if checkRestored(dir) != nil {
		harmless = append(harmless, restoringFolder, pkiFolder)
	}
	for _, entry := range entries {
		if !slices.Contains(harmless, entry.Name()) {
			return fmt.Errorf("%s is not empty (it has %q): restore into a new folder, named with --data-dir", dir, entry.Name())
		}
	}
	return nil
}

// checkRestored fails for a data folder in which a restore has not finished.
func checkRestored(dir string) error {
	if _, err := os.Lstat(filepath.Join(dir, restoringFolder)); err == nil && IsDataDir(dir) {
		return fmt.Errorf("a restore into %s was interrupted: run `proa restore` again", dir)
	}
	return nil
}

// fill makes a database whose revisions all come after a given one.
func fill(ctx context.Context, dir string, records []store.Record, revision int64) error {
	disk, err := pebbledisk.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(records, restoreBatch) {
		for i := range batch {
			revision++
			batch[i].Revision = revision
		}
		if err := cmp.Or(ctx.Err(), disk.Write(batch)); err != nil {
			return errors.Join(err, disk.Close())
		}
	}
	return disk.Close()
}
