package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	pollInterval = 250 * time.Millisecond
	startLimit   = 2 * time.Minute
	stopLimit    = 30 * time.Second
)

// installProa puts proa into work, built unless a program is given, and beside
// it a kubectl that runs the built-in one.
func installProa(ctx context.Context, program string, work workDir) error {
	var err error
	if program != "" {
		if _, err = exec.LookPath(program); err == nil {
			err = os.Symlink(program, work.path("proa"))
		}
	} else {
		log.Print("Building Proa.")
		_, err = goCommand(ctx, repository, "build", "-ldflags=-s -w", "-o", work.path("proa"), "./cmd/proa")
	}
	if err != nil {
		return err
	}
	return os.WriteFile(work.path("kubectl"), []byte("#!/bin/sh\nexec \"${0%/*}/proa\" kubectl \"$@\"\n"), 0o755)
}

// A cluster is a running `proa up`.
type cluster struct {
	work workDir
	// alive ends when Proa does, with the reason as its cause.
	alive     context.Context
	terminate context.CancelFunc
}

func startCluster(work workDir, mirrors []string, logFile *os.File) (*cluster, error) {
	args := []string{"up", "--data-dir", work.path("data"), "--log-level", "info"}
	for _, mirror := range mirrors {
		args = append(args, "--registry-mirror", mirror)
	}
	wanted, terminate := context.WithCancel(context.Background())
	cmd := gently(exec.CommandContext(wanted, work.path("proa"), args...))
	cmd.Stdout, cmd.Stderr = logFile, logFile
	if err := cmd.Start(); err != nil {
		terminate()
		return nil, err
	}
	alive, died := context.WithCancelCause(context.Background())
	go func() {
		_ = cmd.Wait() // ProcessState says the same, and covers a clean exit too.
		died(fmt.Errorf("Proa stopped (%v): see %s", cmd.ProcessState, logFile.Name()))
	}()
	return &cluster{work: work, alive: alive, terminate: terminate}, nil
}

// gently gives cmd time to end in order when its context ends.
func gently(cmd *exec.Cmd) *exec.Cmd {
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopLimit
	return cmd
}

func (c *cluster) kubeconfig() string { return c.work.path("data/kubeconfig") }

// environ keeps clients away from the user's own cluster, settings and proxy.
func (c *cluster) environ() []string {
	return []string{
		"PATH=" + string(c.work) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + string(c.work),
		"TMPDIR=" + string(c.work),
		"KUBECONFIG=" + c.kubeconfig(),
	}
}

func (c *cluster) awaitNode(ctx context.Context) error {
	for deadline := time.Now().Add(startLimit); ; {
		cmd := exec.CommandContext(ctx, c.work.path("kubectl"), "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=10s")
		cmd.Env = c.environ()
		_, err := output(cmd)
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("no node was ready after %v: %w", startLimit, err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}

// reset stops Proa and removes what would outlast the namespaces: its cgroups.
func (c *cluster) reset() error {
	c.terminate()
	<-c.alive.Done()
	ctx, cancel := context.WithTimeout(context.Background(), startLimit)
	defer cancel()
	if _, err := output(exec.CommandContext(ctx, c.work.path("proa"), "reset", "--yes", "--data-dir", c.work.path("data"))); err != nil {
		return errors.Join(errors.New("the clean-up failed"), err)
	}
	return nil
}
