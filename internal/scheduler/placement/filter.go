package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// obstacle is why a node cannot take a pod. A node is refused for the first that applies.
type obstacle uint8

const (
	none obstacle = iota
	cordoned
	tainted
	notSelected
	portTaken
	noRoom
	noSpreadLabel
	tooSkewed
	farFromWanted
	nearShunned
	nearShunning
)

// obstacles holds upstream's words for each obstacle, and what besides a change
// to the nodes can clear it.
var obstacles = [...]struct {
	words     string
	clearedBy change
}{
	cordoned:      {"node(s) were unschedulable", 0},
	tainted:       {"node(s) had untolerated taint(s)", 0},
	notSelected:   {"node(s) didn't match Pod's node affinity/selector", 0},
	portTaken:     {"node(s) didn't have free ports for the requested pod ports", podLeft},
	noRoom:        {"", podLeft},
	noSpreadLabel: {"node(s) didn't match pod topology spread constraints (missing required label)", 0},
	tooSkewed:     {"node(s) didn't match pod topology spread constraints", podLeft | podArrived},
	farFromWanted: {"node(s) didn't match pod affinity rules", podLeft | podArrived},
	nearShunned:   {"node(s) didn't match pod anti-affinity rules", podLeft},
	nearShunning:  {"node(s) didn't satisfy existing pods anti-affinity rules", podLeft},
}

// verdict is what a shape makes of a node, whatever pods are on it.
type verdict struct {
	judged                    bool
	open, tolerated, selected bool
	misgivings                int32 // PreferNoSchedule taints that are not tolerated
	preference                int32 // the weight of the preferred terms that match
}

// judge returns the shape's verdict on a node, which it works out only once.
func (p *placer) judge(n *node) *verdict {
	v := &p.cluster.verdicts[n.slot]
	if v.judged {
		return v
	}
	s, spec := p.shape, &n.object.Spec
	v.judged, v.tolerated = true, true
	v.open = !spec.Unschedulable || s.tolerates(&corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	for i := range spec.Taints {
		switch taint := &spec.Taints[i]; {
		case s.tolerates(taint):
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
			v.misgivings++
		default:
			v.tolerated = false
		}
	}
	v.selected, _ = s.requiredNodes.Match(n.object) // terms that do not parse match nothing
	if s.preferredNodes != nil {
		v.preference = int32(s.preferredNodes.Score(n.object))
	}
	return v
}

func (s *shape) tolerates(taint *corev1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Logger{}, s.tolerations, taint, true)
}

func (p *placer) filter(n *node) obstacle {
	switch v := p.judge(n); {
	case !v.open:
		return cordoned
	case !v.tolerated:
		return tainted
	case !v.selected:
		return notSelected
	case !n.hasPorts(p.shape.ports):
		return portTaken
	case !n.hasRoom(&p.shape.requests, nil):
		return noRoom
	}
	for i := range p.limits {
		if o := p.limits[i].filter(n); o != none {
			return o
		}
	}
	return p.neighbours.filter(n)
}

// explain says why no node takes the shape, and which changes might alter that.
func (p *placer) explain() (message string, awaits change) {
	nodes, awaits := p.cluster.nodes, nodeChanged
	if len(nodes) == 0 {
		return "no nodes available to schedule pods", awaits
	}
	var counts [len(obstacles)]int
	shortages := map[corev1.ResourceName]int{}
	for _, n := range nodes {
		o := p.filter(n)
		awaits |= obstacles[o].clearedBy
		if o == noRoom {
			n.hasRoom(&p.shape.requests, func(name corev1.ResourceName) { shortages[name]++ })
		} else {
			counts[o]++
		}
	}
	var reasons []string
	for o, count := range counts {
		if count > 0 {
			reasons = append(reasons, fmt.Sprintf("%d %s", count, obstacles[o].words))
		}
	}
	for name, count := range shortages {
		if name == corev1.ResourcePods {
			reasons = append(reasons, fmt.Sprintf("%d Too many pods", count))
		} else {
			reasons = append(reasons, fmt.Sprintf("%d Insufficient %s", count, name))
		}
	}
	slices.Sort(reasons)
	return fmt.Sprintf("0/%d nodes are available: %s.", len(nodes), strings.Join(reasons, ", ")), awaits
}
