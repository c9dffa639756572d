// Package server serves a node's HTTP routes, which are the kubelet's. It does
// no authentication: that is for whoever listens.
package server

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/proa-project/proa/internal/runtime"
)

type server struct {
	runtime runtime.Runtime
	pods    func() []*corev1.Pod
	clock   clock.PassiveClock
}

// New returns the handler for a node. pods returns the node's pods, which the
// handler does not modify.
func New(rt runtime.Runtime, pods func() []*corev1.Pod, clock clock.PassiveClock) http.Handler {
	s := &server{rt, pods, clock}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	mux.HandleFunc("GET /pods", s.listPods)
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", s.logs)
	mux.HandleFunc("GET /exec/{namespace}/{pod}/{container}", s.exec)
	mux.HandleFunc("POST /exec/{namespace}/{pod}/{container}", s.exec)
	return mux
}

func (s *server) listPods(w http.ResponseWriter, _ *http.Request) {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{}}
	for _, pod := range s.pods() {
		list.Items = append(list.Items, *pod.DeepCopy()) // encoding a Quantity writes to it
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(&list) // fails only if the client has left
}

// target is the container that a request names.
type target struct {
	pod      *corev1.Pod
	name     string
	attempts []runtime.Container // oldest first
}

// find looks up the request's container, or answers the request and returns false.
func (s *server) find(w http.ResponseWriter, r *http.Request) (target, bool) {
	namespace, name := r.PathValue("namespace"), r.PathValue("pod")
	pods := s.pods()
	i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Namespace == namespace && p.Name == name })
	if i < 0 {
		http.Error(w, fmt.Sprintf("pod %q does not exist", name), http.StatusNotFound)
		return target{}, false
	}

	t := target{pod: pods[i], name: r.PathValue("container")}
	named := func(c corev1.Container) bool { return c.Name == t.name }
	if !slices.ContainsFunc(t.pod.Spec.Containers, named) && !slices.ContainsFunc(t.pod.Spec.InitContainers, named) {
		http.Error(w, fmt.Sprintf("container %q not found in pod %q", t.name, name), http.StatusNotFound)
		return target{}, false
	}

	observed, err := runtime.Observe(r.Context(), s.runtime, t.pod.UID)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return target{}, false
	}
	for _, attempt := range observed.Containers {
		if attempt.Name == t.name {
			t.attempts = append(t.attempts, attempt)
		}
	}
	return t, true
}
