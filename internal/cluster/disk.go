package cluster

import (
	"cmp"
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/pebbledisk"
)

// openDisk opens the data folder's database.
func (c *Cluster) openDisk() (_ *pebbledisk.Disk, err error) {
	if err := checkRestored(c.config.DataDir); err != nil {
		return nil, err
	}
	c.disk, err = pebbledisk.OpenFS(cmp.Or(c.config.StoreFS, vfs.Default), filepath.Join(c.config.DataDir, storeFolder), c.config.Log)
	return c.disk, err
}

// storeAlive overlooks a full or failing disk, which is a matter for readiness
// alone: a restart would mend nothing, and would end the reads too.
func (c *Cluster) storeAlive() error {
	err := c.store.Healthy()
	if _, ok := errors.AsType[*store.DiskError](err); ok {
		return nil
	}
	return err
}

func (c *Cluster) diskWritable() error {
	if c.disk == nil {
		return nil
	}
	return c.disk.Writable()
}
