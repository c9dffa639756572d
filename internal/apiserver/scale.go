package apiserver

import (
	"cmp"
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/store"
)

func scaleRoute(kind *kinds.Kind) *route {
	return routeOf(kind, "scale", verbs{"get": (*call).getScale, "update": (*call).updateScale, "patch": (*call).patchScale}).
		carrying(autoscalingv1.SchemeGroupVersion, new(autoscalingv1.Scale))
}

func (c *call) getScale() error { return c.replyScale(c.stored()) }

func (c *call) updateScale() error {
	scale := new(autoscalingv1.Scale)
	if err := cmp.Or(c.checkOptions("UpdateOptions"), c.decode(scale)); err != nil {
		return err
	}
	return c.replyScale(c.editScale(func(store.Object) (store.Object, error) { return scale, nil }))
}

func (c *call) patchScale() error {
	body, err := c.patchBody()
	if err != nil {
		return err
	}
	if body.configuration == nil {
		return c.replyScale(c.editScale(body.patch.ApplyTo))
	}
	// A Scale's spec.replicas has the same path in every kind that can be scaled.
	body.configuration.SetGroupVersionKind(c.route.kind.GroupVersionKind())
	delete(body.configuration.Object, "status")
	if err := keepOnlyReplicas(body.configuration.Object); err != nil {
		return err
	}
	result, err := c.Registry.Apply(c.ctx, c.request(), body.configuration, body.force)
	return c.replyScale(result.Object, err)
}

// keepOnlyReplicas keeps the right to scale an object from changing anything else in it.
func keepOnlyReplicas(configuration map[string]any) error {
	allowed := map[string]map[string]bool{
		"apiVersion": nil, "kind": nil,
		"metadata": {"name": true, "namespace": true, "uid": true, "resourceVersion": true},
		"spec":     {"replicas": true},
	}
	for name, value := range configuration {
		kept, known := allowed[name]
		fields, isObject := value.(map[string]any)
		if !known || (kept != nil && !isObject) {
			return apierrors.NewBadRequest("a Scale has no such field as " + name)
		}
		for field := range fields {
			if !kept[field] {
				delete(fields, field)
			}
		}
	}
	return nil
}

// editScale sets an object's replicas to those of its edited Scale.
func (c *call) editScale(edit func(scale store.Object) (store.Object, error)) (store.Object, error) {
	kind := c.route.kind
	return c.Registry.Update(c.ctx, c.request(), func(stored store.Object) (store.Object, error) {
		scale, err := edit(scaleOf(kind, stored))
		if err != nil {
			return nil, err
		}
		object := stored.DeepCopyObject().(store.Object)
		object.SetName(scale.GetName())
		object.SetUID(scale.GetUID())
		object.SetResourceVersion(scale.GetResourceVersion())
		kind.Scale.Set(object, scale.(*autoscalingv1.Scale).Spec.Replicas)
		return object, nil
	})
}

func (c *call) replyScale(object store.Object, err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, scaleOf(c.route.kind, object))
}

func scaleOf(kind *kinds.Kind, object store.Object) *autoscalingv1.Scale {
	desired, current, selector := kind.Scale.Get(object)
	scale := &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
			ResourceVersion: object.GetResourceVersion(), CreationTimestamp: object.GetCreationTimestamp(),
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: desired},
		Status: autoscalingv1.ScaleStatus{Replicas: current},
	}
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		scale.Status.Selector = parsed.String()
	}
	return scale
}
