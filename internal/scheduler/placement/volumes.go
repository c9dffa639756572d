package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// claimRef is a pod's use of a PersistentVolumeClaim.
type claimRef struct {
	types.NamespacedName
	// owner is the pod, if the claim is that of an ephemeral volume.
	owner types.UID
}

func claimsOf(object *corev1.Pod) (claims []claimRef) {
	for i := range object.Spec.Volumes {
		switch volume := &object.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			claims = append(claims, claimRef{NamespacedName: types.NamespacedName{Namespace: object.Namespace, Name: volume.PersistentVolumeClaim.ClaimName}})
		case volume.Ephemeral != nil:
			claims = append(claims, claimRef{types.NamespacedName{Namespace: object.Namespace, Name: object.Name + "-" + volume.Name}, object.UID})
		}
	}
	return claims
}

// SetClaim adds or updates a PersistentVolumeClaim.
func (c *Cluster) SetClaim(claim *corev1.PersistentVolumeClaim) {
	c.claims.set(claim, claim)
	c.changes |= storageChanged
}

// RemoveClaim forgets a PersistentVolumeClaim.
func (c *Cluster) RemoveClaim(claim *corev1.PersistentVolumeClaim) {
	c.claims.remove(claim)
	c.changes |= storageChanged
}

// SetVolume adds or updates a PersistentVolume.
func (c *Cluster) SetVolume(volume *corev1.PersistentVolume) {
	c.volumes[volume.Name] = volume
	c.changes |= storageChanged
}

// RemoveVolume forgets a PersistentVolume.
func (c *Cluster) RemoveVolume(name string) {
	delete(c.volumes, name)
	c.changes |= storageChanged
}

// storage is what a shape's claims come to.
type storage struct {
	problem   string                     // that keeps the shape off every node
	volumes   []*corev1.PersistentVolume // nil for one that does not exist
	exclusive []types.NamespacedName     // the ReadWriteOncePod claims
}

func (c *Cluster) storageOf(s *shape) (found storage) {
	for _, ref := range s.claims {
		switch claim := c.claims[ref.Namespace][ref.Name]; {
		case claim == nil && ref.owner != "":
			return storage{problem: fmt.Sprintf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", ref.Name)}
		case claim == nil:
			return storage{problem: fmt.Sprintf("persistentvolumeclaim %q not found", ref.Name)}
		case claim.DeletionTimestamp != nil:
			return storage{problem: fmt.Sprintf("persistentvolumeclaim %q is being deleted", ref.Name)}
		case ref.owner != "" && ownerOf(claim) != ref.owner:
			return storage{problem: fmt.Sprintf("PVC %s was not created for the pod (pod is not owner)", ref.NamespacedName)}
		case claim.Spec.VolumeName == "":
			found.problem = "pod has unbound immediate PersistentVolumeClaims"
		default:
			found.volumes = append(found.volumes, c.volumes[claim.Spec.VolumeName])
			if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
				found.exclusive = append(found.exclusive, ref.NamespacedName)
			}
		}
	}
	return found
}

func (p *placer) filterStorage(n *node) obstacle {
	for _, claim := range p.storage.exclusive {
		if p.cluster.claimUsers[claim] > 0 {
			return claimTaken
		}
	}
	for _, volume := range p.storage.volumes {
		switch {
		case volume == nil:
			return volumeMissing
		case !reaches(n.object, volume):
			return volumeElsewhere
		case !sharesZone(n.object, volume):
			return volumeInOtherZone
		}
	}
	return none
}

func reaches(node *corev1.Node, volume *corev1.PersistentVolume) bool {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return true
	}
	matches, _ := corev1helpers.MatchNodeSelectorTerms(node, affinity.Required) // terms that do not parse match nothing
	return matches
}

// zoneLabels pairs each label with its older name.
var zoneLabels = [...][2]string{
	{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone},
	{corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion},
}

// sharesZone goes by labels, in which a volume may list zones as "a__b". A node
// with none of them is taken to be in a cluster of one zone.
func sharesZone(node *corev1.Node, volume *corev1.PersistentVolume) bool {
	zoned, shared := false, true
	for _, names := range zoneLabels {
		own, allowed := eitherLabel(node.Labels, names), eitherLabel(volume.Labels, names)
		zoned = zoned || own != ""
		shared = shared && (allowed == "" || slices.Contains(strings.Split(allowed, "__"), own))
	}
	return shared || !zoned
}

func eitherLabel(labels map[string]string, names [2]string) string {
	if value, ok := labels[names[0]]; ok {
		return value
	}
	return labels[names[1]]
}
