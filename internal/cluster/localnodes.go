package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

var errNotLocal = errors.New("the agent does not run in this process")

// localNodes connects the API server to the agents in this process. One HTTP
// server on a listener in memory serves them all, however many there are.
type localNodes struct {
	log    *slog.Logger
	conns  chan net.Conn
	closed chan struct{}

	mu     sync.Mutex // guards agents
	agents map[string]http.Handler
}

// agentConn is the server's end of a connection to one agent.
type agentConn struct {
	net.Conn
	agent http.Handler
}

type agentKey struct{}

func newLocalNodes(log *slog.Logger) *localNodes {
	return &localNodes{log: log, conns: make(chan net.Conn), closed: make(chan struct{}), agents: map[string]http.Handler{}}
}

func (n *localNodes) add(name string, agent http.Handler) (remove func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.agents[name] = agent
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.agents, name)
	}
}

func (n *localNodes) dial(ctx context.Context, name string) (net.Conn, error) {
	n.mu.Lock()
	agent := n.agents[name]
	n.mu.Unlock()
	if agent == nil {
		return nil, errNotLocal
	}
	client, server := net.Pipe()
	select {
	case n.conns <- agentConn{server, agent}:
		return client, nil
	case <-n.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *localNodes) serve(ctx context.Context) error {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Context().Value(agentKey{}).(http.Handler).ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, agentKey{}, conn.(agentConn).agent)
		},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(n.log.Handler(), slog.LevelInfo),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(n); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Accept, Close and Addr make localNodes its server's net.Listener.
func (n *localNodes) Accept() (net.Conn, error) {
	select {
	case conn := <-n.conns:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *localNodes) Close() error {
	close(n.closed)
	return nil
}

func (n *localNodes) Addr() net.Addr { return &net.UnixAddr{Net: "memory", Name: "nodes"} }
