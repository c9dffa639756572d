package admission

import (
	"slices"

	"github.com/proa-project/proa/internal/admission/policies"
	"github.com/proa-project/proa/internal/admission/review"
	"github.com/proa-project/proa/internal/admission/webhooks"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/registry"
	"github.com/proa-project/proa/internal/webhook"
)

// Extended is Default with the cluster's own policies and webhooks.
func Extended(caller *webhook.Caller, served func() *kinds.Set) registry.Admission {
	builtin := Default()
	mutatingPolicies, mutatingHooks := policies.Mutating(served), webhooks.Mutating(caller)
	validators := []registry.Plugin{policies.Validating(served), webhooks.Validating(caller)}
	quota := len(builtin.Validators) - 1 // stays last, so that only what is admitted is charged
	return registry.Admission{
		Mutators:   append(slices.Clip(builtin.Mutators), review.Mutate(builtin.Mutators, mutatingPolicies, mutatingHooks)),
		Validators: slices.Insert(builtin.Validators, quota, validators...),
		Connectors: append([]registry.Plugin{review.Mutate(nil, mutatingPolicies, mutatingHooks)}, validators...),
	}
}
