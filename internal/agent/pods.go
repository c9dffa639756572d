package agent

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/runtime"
)

// podSink hands the node's pods to their workers.
type podSink struct {
	ctx   context.Context // of Run
	agent *Agent
	// leftovers stand in for the pods of an earlier run, until the first list
	// shows which of them the API still has.
	leftovers map[types.UID]*corev1.Pod
}

func (s *podSink) Set(pod *corev1.Pod)    { s.agent.deliver(s.ctx, pod, false) }
func (s *podSink) Delete(pod *corev1.Pod) { s.agent.deliver(s.ctx, pod, true) }

func (s *podSink) Replace(pods []*corev1.Pod) {
	missing := map[types.UID]*corev1.Pod{}
	maps.Copy(missing, s.leftovers)
	s.leftovers = nil
	for _, pod := range s.agent.pods() {
		missing[pod.UID] = pod
	}
	for _, pod := range pods {
		delete(missing, pod.UID)
		s.Set(pod)
	}
	for _, pod := range missing {
		s.Delete(pod)
	}
}

// leftovers returns a stand-in for each pod of which the node holds a trace.
func (a *Agent) leftovers(ctx context.Context) (map[types.UID]*corev1.Pod, error) {
	uids, err := a.host.Pods()
	if err != nil {
		return nil, err
	}
	observed, err := a.config.Runtime.Pods(ctx)
	if err != nil {
		return nil, err
	}
	pods := map[types.UID]*corev1.Pod{}
	for _, uid := range uids {
		pods[uid] = standIn(runtime.Pod{UID: uid})
	}
	for _, pod := range observed {
		pods[pod.UID] = standIn(pod)
	}
	return pods, nil
}

// standIn returns enough of a pod to stop it. It left the API without waiting
// for the node, so its grace period is over.
func standIn(observed runtime.Pod) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		UID: observed.UID, Namespace: observed.Namespace, Name: observed.Name, DeletionGracePeriodSeconds: new(int64(0)),
	}}
	for _, c := range observed.Containers {
		if c.Exit == nil {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: c.Name})
		}
	}
	return pod
}

// deliver gives a pod's worker the pod's latest state, and makes the worker if need be.
func (a *Agent) deliver(ctx context.Context, pod *corev1.Pod, gone bool) {
	a.mu.Lock()
	w := a.workers[pod.UID]
	if w == nil {
		w = newWorker(ctx, a, pod)
		a.workers[pod.UID] = w
	}
	a.mu.Unlock()
	w.post(func(in *inbox) { in.pod, in.gone = pod, gone })
}

func (a *Agent) runtimeChanged(uid types.UID) {
	a.mu.Lock()
	w := a.workers[uid]
	a.mu.Unlock()
	if w != nil {
		w.post(func(in *inbox) { in.observe = true })
	}
}

// pods returns the node's pods as the API last showed them.
func (a *Agent) pods() []*corev1.Pod {
	a.mu.Lock()
	defer a.mu.Unlock()
	pods := make([]*corev1.Pod, 0, len(a.workers))
	for _, w := range a.workers {
		if !w.inbox.gone {
			pods = append(pods, w.inbox.pod)
		}
	}
	return pods
}

// stopWorkers waits for all work on pods to end. Run's context must have ended.
func (a *Agent) stopWorkers() {
	a.mu.Lock()
	a.stopped = true
	workers := slices.Collect(maps.Values(a.workers))
	a.mu.Unlock()

	a.busy.Wait()
	for _, w := range workers {
		w.stopTimer()
	}
}
