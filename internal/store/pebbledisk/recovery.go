package pebbledisk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// reserve is the free space below which writes are refused, so that pebble can
	// finish its own work and open again. A small disk keeps an eighth free.
	reserve = 64 << 20
	// checkInterval is how many bytes are written between two looks at the free space.
	checkInterval = 64 << 10
	probeFile     = "PROBE"
)

// Writable returns why a write would now be refused, if it would.
func (d *Disk) Writable() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.checkRoom() != nil {
		d.credit = 0
	}
	return d.prepare()
}

// failure returns what ended the database, if anything has, and then closes it.
func (d *Disk) failure() error {
	err := d.fuse.blown()
	if err != nil && d.db != nil {
		_ = d.db.Close() // none of its work counts any more
		d.db = nil
	}
	return err
}

// prepare makes the database ready for a write, or returns why it cannot.
func (d *Disk) prepare() error {
	failure := d.failure()
	if failure == nil && d.credit > 0 {
		return nil
	}
	err := d.checkRoom()
	if err == nil && failure != nil {
		err = d.reopen(failure)
	}
	switch {
	case err != nil && !d.refusing:
		d.log.Error("writes are refused, and reads go on", "error", err)
	case err == nil && (d.refusing || failure != nil):
		d.log.Warn("the disk takes writes again", "after", cmp.Or(failure, errFull))
	}
	if d.credit, d.refusing = 0, err != nil; err == nil {
		d.credit = checkInterval
		d.writeWitness()
	}
	return err
}

var errFull = errors.New("the disk is full")

func (d *Disk) checkRoom() error {
	usage, err := d.fs.GetDiskUsage(d.dir)
	// Where the free space cannot be told, the fuse is left to notice.
	if needed := min(reserve, usage.TotalBytes/8); err == nil && usage.AvailBytes < needed {
		return fmt.Errorf("%w: %s has %d KiB free, and writes resume at %d KiB", errFull, d.dir, usage.AvailBytes>>10, needed>>10)
	}
	return nil
}

func (d *Disk) reopen(failure error) error {
	if _, damaged := errors.AsType[*DamageError](failure); damaged {
		return failure
	}
	if err := d.probe(); err != nil {
		return err
	}
	return d.open()
}

// probe tries a small synced write, which costs far less than failing to open.
func (d *Disk) probe() error {
	path := d.fs.PathJoin(d.dir, probeFile)
	file, err := d.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte{0})
	return cmp.Or(err, file.Sync(), file.Close(), d.fs.Remove(path))
}
