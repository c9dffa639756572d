package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"

	"github.com/proa-project/proa/internal/runtime"
)

const streamIdleTimeout = 4 * time.Hour

func (s *server) exec(w http.ResponseWriter, r *http.Request) {
	options, err := remotecommand.NewOptions(r)
	command := r.URL.Query()["command"]
	if err == nil && len(command) == 0 {
		err = errors.New("a command is required")
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	t, ok := s.find(w, r)
	if !ok {
		return
	}
	if len(t.attempts) == 0 || t.attempts[len(t.attempts)-1].Exit != nil {
		http.Error(w, fmt.Sprintf("container %q in pod %q is not running", t.name, t.pod.Name), http.StatusBadRequest)
		return
	}

	w, r, done := cancelOnHangUp(w, r)
	defer done()
	e := executor{s.runtime, t.attempts[len(t.attempts)-1].ID}
	if wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) {
		serveWebSocketV5(w, r, e, command, options)
		return
	}
	remotecommand.ServeExec(w, r, e, t.pod.Name, string(t.pod.UID), t.name, command, options,
		streamIdleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
}

// executor runs commands in one container.
type executor struct {
	runtime runtime.Runtime
	id      runtime.ContainerID
}

// ExecInContainer implements remotecommand.Executor.
func (e executor) ExecInContainer(ctx context.Context, _, _, _ string, command []string,
	stdin io.Reader, stdout, stderr io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := runtime.Streams{Stdin: stdin, Stdout: stdout, Stderr: stderr, TTY: tty}
	if resize != nil {
		sizes := make(chan runtime.TerminalSize)
		request.Resize = sizes
		go func() { // ends with the connection, which closes resize
			defer close(sizes)
			for size := range resize {
				select {
				case sizes <- runtime.TerminalSize(size):
				case <-ctx.Done():
				}
			}
		}()
	}
	code, err := e.runtime.Exec(ctx, e.id, command, request)
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Code: code, Err: fmt.Errorf("exit code %d", code)}
	}
	return err
}
