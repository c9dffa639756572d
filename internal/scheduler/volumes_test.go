package scheduler_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/proa-project/proa/internal/controllers/controltest"
)

func TestVolumesDecideWhenAndWhere(t *testing.T) {
	const (
		uses = `spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}`
		none = "0/1 nodes are available: "
	)
	scenario(t, func(c *ct.Cluster) {
		addNode(c, "a")
		addPod(c, "pod", uses)
		expectFate(c, "pod", none+`persistentvolumeclaim "data" not found.`)
		ct.Create[*corev1.PersistentVolumeClaim](c, "data", `spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}`)
		expectFate(c, "pod", none+"pod has unbound immediate PersistentVolumeClaims.")
		ct.Merge[*corev1.PersistentVolumeClaim](c, "data", "", `spec: {volumeName: disk}`)
		ct.Create[*corev1.PersistentVolume](c, "disk", `{metadata: {labels: {topology.kubernetes.io/zone: east__west}},
			spec: {accessModes: [ReadWriteOncePod], capacity: {storage: 1Gi}, csi: {driver: example.test, volumeHandle: disk},
			nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]}}}}`)
		expectFate(c, "pod", none+"1 node(s) didn't match PersistentVolume's node affinity.")
		ct.Merge[*corev1.Node](c, "a", "", `metadata: {labels: {disk: here, topology.kubernetes.io/zone: north}}`)
		expectFate(c, "pod", none+"1 node(s) had no available volume zone.")
		ct.Merge[*corev1.Node](c, "a", "", `metadata: {labels: {topology.kubernetes.io/zone: west}}`)
		expectFate(c, "pod", "a")
		addPod(c, "second", uses)
		expectFate(c, "second", none+"1 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod.")
	})
}
