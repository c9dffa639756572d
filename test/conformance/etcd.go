package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// etcdURL is on the loopback of the namespaces.
const etcdURL = "http://127.0.0.1:2379"

// startEtcd runs an etcd for as long as the cluster does, and returns the flags
// that make a server use it. The server waits for it by itself.
func (c *cluster) startEtcd(program, results string) ([]string, error) {
	logFile, err := os.Create(filepath.Join(results, "etcd.log"))
	if err != nil {
		return nil, err
	}
	defer logFile.Close()
	cmd := exec.CommandContext(c.wanted, program, "--data-dir", c.work.path("etcd"), "--log-level", "warn",
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.running.Go(func() {
		_ = cmd.Wait() // ProcessState says the same, and covers a clean exit too.
		c.died(fmt.Errorf("etcd stopped (%v): see %s", cmd.ProcessState, logFile.Name()))
	})
	return []string{"--etcd-servers", etcdURL, "--token", rand.Text()}, nil
}
