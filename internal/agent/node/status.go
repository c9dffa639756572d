package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// report registers the node if need be, and brings its labels and status up to date.
func (r *Reporter) report(ctx context.Context, now time.Time) error {
	node, err := r.Nodes.Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: r.labels(nil)}}
		node.Status = r.status(&node.Status, now)
		node, err = r.Nodes.Create(ctx, node, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("register node: %w", err)
	}
	r.uid = node.UID

	if labels := r.labels(node.Labels); !maps.Equal(labels, node.Labels) {
		node.Labels = labels
		if node, err = r.Nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("label node: %w", err)
		}
	}
	if status := r.status(&node.Status, now); !equality.Semantic.DeepEqual(&status, &node.Status) {
		node.Status = status
		if _, err := r.Nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("write node status: %w", err)
		}
	}
	return nil
}

// labels lays the node's own labels over those that it has.
func (d *Description) labels(current map[string]string) map[string]string {
	labels := map[string]string{corev1.LabelHostname: d.Name}
	maps.Copy(labels, current)
	for _, prefix := range []string{"", "beta."} {
		labels[prefix+corev1.LabelOSStable] = d.Info.OperatingSystem
		labels[prefix+corev1.LabelArchStable] = d.Info.Architecture
	}
	maps.Copy(labels, d.Labels)
	return labels
}

// status lays what the node knows over its current status. Resources and
// conditions that others have added stay.
func (d *Description) status(current *corev1.NodeStatus, now time.Time) corev1.NodeStatus {
	s := *current.DeepCopy()
	if s.Capacity == nil {
		s.Capacity = corev1.ResourceList{}
	}
	maps.Copy(s.Capacity, d.Capacity)
	s.Allocatable = maps.Clone(s.Capacity)
	s.NodeInfo = d.Info
	s.DaemonEndpoints.KubeletEndpoint.Port = d.Port

	s.Addresses = nil
	for _, address := range d.Addresses {
		s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
	}
	s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: d.Name})

	stamp := metav1.NewTime(now.Truncate(time.Second))
	set := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason, message string) {
		i := slices.IndexFunc(s.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
		if i < 0 {
			i, s.Conditions = len(s.Conditions), append(s.Conditions, corev1.NodeCondition{Type: kind})
		}
		c := &s.Conditions[i]
		if c.Status != status {
			c.Status, c.LastTransitionTime = status, stamp
		}
		c.Reason, c.Message, c.LastHeartbeatTime = reason, message, stamp
	}
	set(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory", "kubelet has sufficient memory available")
	set(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure", "kubelet has no disk pressure")
	set(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID", "kubelet has sufficient PID available")
	set(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady", "kubelet is posting ready status")
	return s
}
