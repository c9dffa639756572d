//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// watches writes pods, as only those concern the watches: each is bound to one of the watched nodes.
func watches(ctx context.Context, s *server, o options) ([]figure, error) {
	// The pods of a node that does not exist would be collected.
	if err := each(ctx, o.nodes, o.writers, func(_ context.Context, i int) error { return s.register(ctx, i, o) }); err != nil {
		return nil, err
	}
	var rates []float64
	// The rounds without watches come before and after, so that a drift cancels out.
	for round, watched := range []bool{false, true, false} {
		rate, err := s.writePods(ctx, fmt.Sprint("round-", round), watched, o)
		if err != nil {
			return nil, err
		}
		rates = append(rates, rate)
	}
	without, with := (rates[0]+rates[2])/2, rates[1]
	return []figure{{"without watches", "writes/s", without}, {"with watches", "writes/s", with}, {"slowed by", "%", 100 * (1 - with/without)}}, nil
}

// writePods creates, updates and deletes pods, and checks that the watches saw each write.
func (s *server) writePods(ctx context.Context, namespace string, watched bool, o options) (perSecond float64, err error) {
	if err := s.createNamespace(ctx, namespace); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var seen atomic.Int64
	if watched {
		if err := each(ctx, o.nodes, o.writers, func(_ context.Context, i int) error { return s.countEvents(ctx, nodeName(i), &seen) }); err != nil {
			return 0, err
		}
	}
	api, begin := s.client.CoreV1().Pods(namespace), time.Now()
	err = each(ctx, o.objects, o.writers, func(ctx context.Context, i int) error {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", i)}, Spec: o.deployment(0).Spec.Template.Spec}
		pod.Spec.NodeName = nodeName(i % o.nodes)
		pod, err := api.Create(ctx, pod, metav1.CreateOptions{})
		for version := 0; version < o.updates && err == nil; version++ {
			pod.Annotations = map[string]string{"version": strconv.Itoa(version)}
			pod, err = api.Update(ctx, pod, metav1.UpdateOptions{})
		}
		if err != nil {
			return err
		}
		return api.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	})
	total := int64(o.objects * (o.updates + 2))
	perSecond = float64(total) / time.Since(begin).Seconds()
	if err == nil && watched {
		err = await(ctx, func() bool { return seen.Load() >= total })
	}
	return perSecond, err
}

// countEvents does not decode them: that is work for the nodes' own machines.
func (s *server) countEvents(ctx context.Context, node string, seen *atomic.Int64) error {
	stream, err := s.client.CoreV1().RESTClient().Get().Resource("pods").Param("watch", "true").Param("fieldSelector", "spec.nodeName="+node).
		SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
	if err != nil {
		return err
	}
	go func() {
		defer stream.Close()
		for length := uint32(0); binary.Read(stream, binary.BigEndian, &length) == nil; seen.Add(1) {
			if _, err := io.CopyN(io.Discard, stream, int64(length)); err != nil {
				break
			}
		}
		if ctx.Err() == nil {
			s.fail(fmt.Errorf("the watch of %s ended", node))
		}
	}()
	return nil
}
