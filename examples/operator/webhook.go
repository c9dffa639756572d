package main

import (
	"context"
	"fmt"
	"path"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// validator refuses images that could differ from one replica to the next.
type validator struct{}

func (validator) ValidateCreate(_ context.Context, site *Website) (admission.Warnings, error) {
	if _, version, _ := strings.Cut(path.Base(site.Spec.Image), ":"); version == "" || version == "latest" {
		return nil, fmt.Errorf("image %q must be pinned to a version", site.Spec.Image)
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, _, site *Website) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, site)
}

func (validator) ValidateDelete(context.Context, *Website) (admission.Warnings, error) {
	return nil, nil
}
