package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reconciler keeps a Deployment for each Website. Deleting it is left to the
// cluster's garbage collector.
type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := &Website{}
	if err := r.Get(ctx, request.NamespacedName, site); err != nil || site.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, deployment, func() error {
		spec := &deployment.Spec
		if spec.Selector == nil {
			labels := map[string]string{"example.com/website": site.Name}
			spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
			spec.Template.Labels = labels
			spec.Template.Spec.Containers = []corev1.Container{{Name: "server"}}
		}
		spec.Replicas = &site.Spec.Replicas
		spec.Template.Spec.Containers[0].Image = site.Spec.Image
		return ctrl.SetControllerReference(site, deployment, r.Scheme())
	})
	if err != nil || site.Status.ReadyReplicas == deployment.Status.ReadyReplicas {
		return ctrl.Result{}, err
	}
	site.Status.ReadyReplicas = deployment.Status.ReadyReplicas
	return ctrl.Result{}, r.Status().Update(ctx, site)
}
