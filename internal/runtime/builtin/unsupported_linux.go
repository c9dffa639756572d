package builtin

import (
	"context"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/runtime"
)

func (r *Runtime) Images(context.Context) ([]runtime.Image, error) { return r.images.List() }

func (r *Runtime) RemoveImage(context.Context, string) error { return errors.ErrUnsupported }

func (r *Runtime) ResizeSandbox(context.Context, types.UID, runtime.Resources) error {
	return errors.ErrUnsupported
}

func (r *Runtime) ResizeContainer(context.Context, runtime.ContainerID, runtime.Resources) error {
	return errors.ErrUnsupported
}

func (r *Runtime) Attach(context.Context, runtime.ContainerID, runtime.Streams) error {
	return errors.ErrUnsupported
}

func (r *Runtime) PortForward(context.Context, types.UID, uint16, io.ReadWriter) error {
	return errors.ErrUnsupported
}

func (r *Runtime) Usage(context.Context, types.UID) (runtime.PodUsage, error) {
	return runtime.PodUsage{}, errors.ErrUnsupported
}

func (r *Runtime) DiskUsage(context.Context, runtime.ContainerID) (runtime.DiskUsage, error) {
	return runtime.DiskUsage{}, errors.ErrUnsupported
}
