//go:build !linux

package main

import (
	"context"
	"errors"
)

var errNotLinux = errors.New("the suite runs containers, which need Linux")

func canSeal() error { return errNotLinux }

func runSealed(context.Context, ...string) (int, error) { return 0, errNotLinux }

func runInit(context.Context) (int, error) { return 0, errNotLinux }
