//go:build !linux

package volume

import "errors"

var errNeedsLinux = errors.New("mounting volumes needs Linux")

func mountTmpfs(string, int64) error  { return errNeedsLinux }
func bindInRoot(_, _, _ string) error { return errNeedsLinux }
