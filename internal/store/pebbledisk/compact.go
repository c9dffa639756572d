package pebbledisk

import "context"

// Compact rewrites the database's files, leaving out overwritten and deleted values.
func (d *Disk) Compact() error {
	if err := d.db.Flush(); err != nil {
		return err
	}
	return d.db.Compact(context.Background(), []byte{0}, []byte{0xff}, false)
}
