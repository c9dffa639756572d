package admission

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/store"
)

// defaultStorageClass gives the default class to a claim that says nothing on the matter.
func defaultStorageClass(claim *corev1.PersistentVolumeClaim, attempt *registry.Attempt) error {
	if _, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]; !annotated && claim.Spec.StorageClassName == nil {
		claim.Spec.StorageClassName = defaultClass[*storagev1.StorageClass](attempt.Snapshot,
			"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
	}
	return nil
}

// defaultIngressClass gives the default class to an Ingress that says nothing on the matter.
func defaultIngressClass(ingress *networkingv1.Ingress, attempt *registry.Attempt) error {
	if _, annotated := ingress.Annotations["kubernetes.io/ingress.class"]; !annotated && ingress.Spec.IngressClassName == nil {
		ingress.Spec.IngressClassName = defaultClass[*networkingv1.IngressClass](attempt.Snapshot, networkingv1.AnnotationIsDefaultIngressClass)
	}
	return nil
}

// defaultClass returns the name of the newest class that one of the annotations
// marks as the default, or nil. Of equally new ones it takes the first by name.
func defaultClass[T store.Object](snapshot *store.Snapshot, marks ...string) *string {
	var newest store.Object
	for class := range store.List[T](snapshot, "") {
		if slices.ContainsFunc(marks, func(mark string) bool { return class.GetAnnotations()[mark] == "true" }) &&
			(newest == nil || class.GetCreationTimestamp().After(newest.GetCreationTimestamp().Time)) {
			newest = class
		}
	}
	if newest == nil {
		return nil
	}
	return new(newest.GetName())
}
