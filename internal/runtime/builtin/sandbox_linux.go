package builtin

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/record"
	"github.com/proa-project/proa/internal/runtime/supervisor"
	"github.com/proa-project/proa/internal/safefs"
)

const sandboxFile = "sandbox.json"

// sandbox is a pod's record. It is written before anything is made for the
// pod, and says Ready only while all of it exists.
type sandbox struct {
	Config    runtime.SandboxConfig `json:"config"`
	Ready     bool                  `json:"ready"`
	Boot      string                `json:"boot"`
	Addresses []netip.Addr          `json:"addresses,omitempty"`
}

func (r *Runtime) sandbox(uid types.UID) (sandbox, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	box, ok := r.sandboxes[uid]
	return box, ok
}

func (r *Runtime) saveSandbox(box sandbox) error {
	if err := record.Write(filepath.Join(r.podDir(box.Config.UID), sandboxFile), box); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sandboxes[box.Config.UID] = box
	return nil
}

func (r *Runtime) StartSandbox(ctx context.Context, config runtime.SandboxConfig) error {
	uid := config.UID
	if uid == "" || uid[0] == '.' || strings.Contains(string(uid), "/") {
		return fmt.Errorf("pod UID %q cannot name a folder", uid)
	}
	if box, _ := r.sandbox(uid); box.Ready {
		return nil
	}
	if err := r.StopSandbox(ctx, uid); err != nil {
		return err
	}
	if err := os.MkdirAll(r.podDir(uid), 0o700); err != nil {
		return err
	}
	box := sandbox{Config: config, Boot: supervisor.BootID()}
	err := r.saveSandbox(box)
	if err == nil {
		box.Addresses, err = r.build(ctx, config)
	}
	if err == nil {
		box.Ready = true
		err = r.saveSandbox(box)
	}
	if err != nil {
		return errors.Join(err, r.release(context.WithoutCancel(ctx), uid))
	}
	return nil
}

// build makes a sandbox's cgroup, mounts and network.
func (r *Runtime) build(ctx context.Context, config runtime.SandboxConfig) ([]netip.Addr, error) {
	dir := r.podDir(config.UID)
	if err := r.podCgroup(config.UID).Create(config.Resources); err != nil {
		return nil, err
	}
	if err := makeNamespaces(dir, config); err != nil {
		return nil, fmt.Errorf("make the pod's namespaces: %w", err)
	}
	if !config.HostIPC {
		if err := mountShm(filepath.Join(dir, shmDir)); err != nil {
			return nil, err
		}
	}
	if config.HostNetwork {
		return nil, nil
	}
	addresses, err := r.network.Attach(ctx, config, netNamespace.pin(dir))
	if err != nil {
		return nil, fmt.Errorf("attach the pod to the network: %w", err)
	}
	return addresses, nil
}

// release undoes build, or any part of it.
func (r *Runtime) release(ctx context.Context, uid types.UID) error {
	if err := r.podCgroup(uid).Destroy(); err != nil {
		return err // a process that lives on must keep its address
	}
	if err := r.network.Detach(ctx, uid); err != nil {
		return fmt.Errorf("detach the pod from the network: %w", err)
	}
	return unmountSandbox(r.podDir(uid))
}

func (r *Runtime) StopSandbox(ctx context.Context, uid types.UID) error {
	box, ok := r.sandbox(uid)
	if !ok {
		return nil
	}
	for _, c := range r.containersOf(uid) {
		if err := r.StopContainer(ctx, c.id, 0); err != nil {
			return err
		}
	}
	if box.Ready {
		box.Ready, box.Addresses = false, nil
		if err := r.saveSandbox(box); err != nil {
			return err
		}
	}
	return r.release(ctx, uid)
}

func (r *Runtime) RemovePod(ctx context.Context, uid types.UID) error {
	if _, ok := r.sandbox(uid); !ok {
		return nil
	}
	if err := r.StopSandbox(ctx, uid); err != nil {
		return err
	}
	for _, c := range r.containersOf(uid) {
		if err := r.discard(c); err != nil {
			return err
		}
	}
	if err := safefs.RemoveAll(r.podDir(uid)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sandboxes, uid)
	return nil
}
