//go:build !linux

package stats

import (
	"errors"

	"github.com/proa-project/proa/internal/runtime"
)

func readKernel() (Node, error)                         { return Node{}, errors.ErrUnsupported }
func readFilesystem(string) (Filesystem, error)         { return Filesystem{}, errors.ErrUnsupported }
func readNetwork() (string, runtime.NetworkUsage, bool) { return "", runtime.NetworkUsage{}, false }
