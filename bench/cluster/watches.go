//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// settleTime lets the server finish with connections that have come or gone.
const settleTime = 2 * time.Second

// audience is who watches a round of writes.
type audience int

const (
	nobody     audience = iota
	otherNodes          // which are sent nothing
	ownNodes            // one of which is sent each write
	audiences
)

// watchRounds read the same backwards, so that a drift cancels out.
var watchRounds = []audience{nobody, otherNodes, ownNodes, nobody, ownNodes, otherNodes, nobody, otherNodes, ownNodes, nobody, ownNodes, otherNodes, nobody}

// watches writes pods, as only those concern the watches.
func watches(ctx context.Context, s *server, o options) ([]figure, error) {
	// The pods of a node that does not exist would be collected.
	if err := each(ctx, o.nodes, o.writers, func(_ context.Context, i int) error { return s.register(ctx, i, o) }); err != nil {
		return nil, err
	}
	var sums [audiences]tally
	for round, who := range watchRounds {
		if err := s.writePods(ctx, fmt.Sprint("round-", round), who, &sums[who], o); err != nil {
			return nil, err
		}
	}
	slowed := func(who audience) float64 { return 100 * (1 - sums[who].rate()/sums[nobody].rate()) }
	return []figure{
		{"without watches", "writes/s", sums[nobody].rate()},
		{"slowed by other nodes' watches", "%", slowed(otherNodes)},
		{"slowed if each is sent to its node", "%", slowed(ownNodes)},
		{"CPU per write", "µs", sums[nobody].micros()},
		{"CPU to send one", "µs", sums[ownNodes].micros() - sums[otherNodes].micros()},
	}, nil
}

// tally sums up rounds of writes.
type tally struct {
	writes       int
	elapsed, cpu time.Duration
}

func (t tally) rate() float64   { return float64(t.writes) / t.elapsed.Seconds() }
func (t tally) micros() float64 { return t.cpu.Seconds() * 1e6 / float64(t.writes) }

// writePods creates, updates and deletes pods, and checks that the watches saw each write.
func (s *server) writePods(ctx context.Context, namespace string, who audience, sum *tally, o options) error {
	if err := s.createNamespace(ctx, namespace); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var seen atomic.Int64
	if who != nobody {
		first := 0
		if who == otherNodes {
			first = o.nodes
		}
		if err := each(ctx, o.nodes, o.writers, func(_ context.Context, i int) error { return s.countEvents(ctx, nodeName(first+i), &seen) }); err != nil {
			return err
		}
	}
	if err := sleep(ctx, settleTime); err != nil {
		return err
	}
	api, before, begin := s.client.CoreV1().Pods(namespace), s.usage(), time.Now()
	err := each(ctx, o.objects, o.writers, func(ctx context.Context, i int) error {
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
	writes := o.objects * (o.updates + 2)
	sum.writes, sum.elapsed, sum.cpu = sum.writes+writes, sum.elapsed+time.Since(begin), sum.cpu+s.usage().cpu-before.cpu
	if err == nil && who == ownNodes {
		err = await(ctx, func() bool { return seen.Load() >= int64(writes) })
	}
	return err
}

// countEvents has a connection of its own, as a node does. It does not decode
// the events: that is work for the node's machine.
func (s *server) countEvents(ctx context.Context, node string, seen *atomic.Int64) error {
	config := rest.CopyConfig(s.config)
	config.Dial = func(dialing context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialing, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	}
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	stream, err := client.RESTClient().Get().Resource("pods").Param("watch", "true").Param("fieldSelector", "spec.nodeName="+node).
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
