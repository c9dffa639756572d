//go:build !linux

package stats

import (
	"context"
	"errors"

	"github.com/proa-project/proa/internal/runtime"
)

func readKernel() (Node, error)                         { return Node{}, errors.ErrUnsupported }
func readFilesystem(string) (Filesystem, error)         { return Filesystem{}, errors.ErrUnsupported }
func readNetwork() (string, runtime.NetworkUsage, bool) { return "", runtime.NetworkUsage{}, false }
func walk(context.Context, string) (Space, error)       { return Space{}, errors.ErrUnsupported }
