package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"time"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
)

// killTimeout bounds the wait for killed processes, which can hang in the kernel.
const killTimeout = 10 * time.Second

// Group is a cgroup's absolute path, the same in every hierarchy.
type Group string

// Unified reports whether the machine has cgroups v2 alone.
func Unified() bool { return cgroups.IsCgroup2UnifiedMode() }

// Child returns the group of that name within g.
func (g Group) Child(name string) Group { return Group(path.Join(string(g), name)) }

func (g Group) manager() (cgroups.Manager, error) {
	if len(g) < 2 || !path.IsAbs(string(g)) { // the root holds the whole machine
		return nil, fmt.Errorf("%q is not a cgroup of ours", g)
	}
	config := &cgroups.Cgroup{Path: string(g), Resources: &cgroups.Resources{}}
	if Unified() {
		return v2.NewManager(config, "")
	}
	return v1.NewManager(config, nil)
}

// Create makes the group and sets its limits.
func (g Group) Create(resources runtime.Resources) error {
	m, err := g.manager()
	if err == nil {
		err = m.Apply(-1)
	}
	if err == nil {
		err = m.Set(limits(resources))
	}
	if err != nil {
		return fmt.Errorf("create cgroup %s: %w", g, err)
	}
	return nil
}

// Add moves a process into the group, making the group if need be.
func (g Group) Add(pid int) error {
	m, err := g.manager()
	if err != nil {
		return err
	}
	return m.Apply(pid)
}

// OOMKilled reports whether the kernel killed a process of the group for lack of memory.
func (g Group) OOMKilled() bool {
	m, err := g.manager()
	if err != nil {
		return false
	}
	count, err := m.OOMKillCount()
	return err == nil && count > 0
}

// Destroy kills every process in and below the group, and removes it.
func (g Group) Destroy() error {
	m, err := g.manager()
	if err != nil {
		return err
	}
	deadline := time.Now().Add(killTimeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		pids, err := m.GetAllPids()
		// A group that vanishes while it is read has no processes left.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			return err
		}
		if len(pids) == 0 {
			err = m.Destroy()
		} else {
			err = fmt.Errorf("%d processes in cgroup %s do not die", len(pids), g)
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
		for _, pid := range pids {
			if pid > 0 { // 0 stands for a process outside our PID namespace
				_ = unix.Kill(pid, unix.SIGKILL) // the next round sees whether it worked
			}
		}
		time.Sleep(pause)
	}
}

// The kernel's bounds and its default period, in shares and microseconds.
const (
	minShares, maxShares = 2, 1 << 18
	minQuota, period     = 1000, 100_000
)

var accountsSwap = sync.OnceValue(func() bool {
	return Unified() || cgroups.PathExists("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes")
})

func limits(r runtime.Resources) *cgroups.Resources {
	l := &cgroups.Resources{SkipDevices: true, Memory: r.MemoryLimitBytes}
	l.CpuShares = uint64(min(max(r.CPURequestMillis*1024/1000, minShares), maxShares))
	l.CpuWeight = cgroups.ConvertCPUSharesToCgroupV2Value(l.CpuShares)
	if r.CPULimitMillis > 0 {
		l.CpuQuota, l.CpuPeriod = max(r.CPULimitMillis*(period/1000), minQuota), period
	}
	if accountsSwap() {
		l.MemorySwap = l.Memory // counts both, so this allows no swap
	}
	return l
}

// OCIResources spells a container's limits for the OCI runtime, which makes its group.
func OCIResources(r runtime.Resources) *specs.LinuxResources {
	l := limits(r)
	oci := &specs.LinuxResources{CPU: &specs.LinuxCPU{Shares: &l.CpuShares}, Memory: &specs.LinuxMemory{}}
	if l.CpuQuota > 0 {
		oci.CPU.Quota, oci.CPU.Period = &l.CpuQuota, &l.CpuPeriod
	}
	if l.Memory > 0 {
		oci.Memory.Limit = &l.Memory
	}
	if l.MemorySwap > 0 {
		oci.Memory.Swap = &l.MemorySwap
	}
	if Unified() {
		oci.Unified = map[string]string{"memory.oom.group": "1"} // a container dies whole
	}
	return oci
}
