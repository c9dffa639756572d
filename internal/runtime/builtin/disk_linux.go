package builtin

import (
	"context"
	"errors"
	"io/fs"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/safefs"
)

func (r *Runtime) DiskUsage(ctx context.Context, id runtime.ContainerID) (runtime.DiskUsage, error) {
	c, err := r.container(id)
	if err != nil {
		return runtime.DiskUsage{}, err
	}
	bundle := r.bundle(id)
	logBytes, logErr := bundle.Log(c.Log).Size()
	layer, err := safefs.Measure(ctx, bundle.Path(upperDir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // it has none yet, or any more
	}
	return runtime.DiskUsage{LayerBytes: layer.Bytes, LayerInodes: layer.Inodes, LogBytes: logBytes}, errors.Join(logErr, err)
}
