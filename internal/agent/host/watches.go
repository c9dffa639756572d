package host

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/proa-project/proa/internal/agent/mirror"
)

const (
	configMaps = "configmap"
	secrets    = "secret"
)

// objectKey names a ConfigMap or a Secret.
type objectKey struct{ kind, namespace, name string }

// watches follows the objects that volumes are made of. A node may not list
// them, so there is one watch per object, shared by the pods that use it.
type watches struct {
	client  typedcorev1.CoreV1Interface
	log     *slog.Logger
	running sync.WaitGroup

	mu     sync.Mutex // guards the fields below and those of each watch
	all    map[objectKey]*watch
	closed bool
}

type watch struct {
	stop   context.CancelFunc
	listed chan struct{} // closed after the first list
	object metav1.Object // nil while there is none
	users  map[types.UID]func()
}

func newWatches(client typedcorev1.CoreV1Interface, log *slog.Logger) *watches {
	return &watches{client: client, log: log, all: map[objectKey]*watch{}}
}

// get returns an object, and calls changed at each change until the pod leaves.
func (ws *watches) get(ctx context.Context, key objectKey, pod types.UID, changed func()) (metav1.Object, error) {
	w := ws.join(key, pod, changed)
	if w == nil {
		return nil, context.Canceled
	}
	select {
	case <-w.listed:
	case <-ctx.Done():
		return nil, fmt.Errorf("read %s %q: %w", key.kind, key.name, ctx.Err())
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.object == nil {
		return nil, apierrors.NewNotFound(corev1.Resource(key.kind), key.name)
	}
	return w.object, nil
}

func (ws *watches) join(key objectKey, pod types.UID, changed func()) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.closed {
		return nil
	}
	w := ws.all[key]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background()) // it outlasts the pod that came first
		w = &watch{stop: stop, listed: make(chan struct{}), users: map[types.UID]func(){}}
		ws.all[key] = w
		ws.running.Go(func() { ws.follow(ctx, key, w) })
	}
	w.users[pod] = changed
	return w
}

func (ws *watches) follow(ctx context.Context, key objectKey, w *watch) {
	selector := fields.OneTermEqualSelector(metav1.ObjectNameField, key.name).String()
	if key.kind == secrets {
		mirror.Run[corev1.Secret](ctx, ws.log, ws.client.Secrets(key.namespace), selector, watchSink[*corev1.Secret]{ws, w})
	} else {
		mirror.Run[corev1.ConfigMap](ctx, ws.log, ws.client.ConfigMaps(key.namespace), selector, watchSink[*corev1.ConfigMap]{ws, w})
	}
}

func (ws *watches) update(w *watch, object metav1.Object) {
	var users []func()
	ws.mu.Lock()
	select {
	case <-w.listed:
		if object == nil || w.object == nil || object.GetResourceVersion() != w.object.GetResourceVersion() {
			users = slices.Collect(maps.Values(w.users))
		}
	default:
		close(w.listed) // its users are still waiting in get
	}
	w.object = object
	ws.mu.Unlock()

	for _, changed := range users {
		changed()
	}
}

// leave ends the watches that only this pod needed.
func (ws *watches) leave(pod types.UID) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for key, w := range ws.all {
		if delete(w.users, pod); len(w.users) == 0 {
			w.stop()
			delete(ws.all, key)
		}
	}
}

func (ws *watches) close() {
	ws.mu.Lock()
	ws.closed = true
	for _, w := range ws.all {
		w.stop()
	}
	ws.mu.Unlock()
	ws.running.Wait()
}

type watchSink[P metav1.Object] struct {
	watches *watches
	watch   *watch
}

func (s watchSink[P]) Set(object P) { s.watches.update(s.watch, object) }
func (s watchSink[P]) Delete(P)     { s.watches.update(s.watch, nil) }

func (s watchSink[P]) Replace(all []P) {
	if len(all) == 0 {
		s.watches.update(s.watch, nil)
		return
	}
	s.Set(all[0])
}
