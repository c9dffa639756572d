package policies

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/admission/review"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/kinds/admissionregistration/expression"
	"github.com/proa-project/proa/internal/registry"
)

type validatingPolicy struct {
	policy
	validations []admissionv1.Validation
	program     func() (*checks, error) // compiled when first matched
}

// checks has one test and one message, which may be empty, for each validation.
type checks struct{ conditions, tests, messages cel.ConditionEvaluator }

type violation struct {
	reason  metav1.StatusReason
	message string
}

// Validating returns the plugin that applies validating policies. It looks for the kinds of parameters in served.
func Validating(served func() *kinds.Set) registry.Plugin {
	policiesIn := review.Compiled(newValidatingPolicy)
	bindingsIn := review.Compiled(func(b *admissionv1.ValidatingAdmissionPolicyBinding) []*binding {
		return []*binding{{name: b.Name, policy: b.Spec.PolicyName, matcher: review.NewMatcher(b.Spec.MatchResources), params: b.Spec.ParamRef, actions: b.Spec.ValidationActions}}
	})
	return func(ctx context.Context, attempt *registry.Attempt) (first error) {
		for _, p := range policiesIn(attempt.Snapshot) {
			for _, b := range bindingsIn(attempt.Snapshot) {
				if form := b.match(&p.policy, attempt); form != nil {
					first = cmp.Or(first, p.enforce(ctx, b, attempt, form, served()))
				}
			}
		}
		return first
	}
}

func newValidatingPolicy(stored *admissionv1.ValidatingAdmissionPolicy) []*validatingPolicy {
	spec := &stored.Spec
	p := &validatingPolicy{validations: spec.Validations, policy: policy{
		name: stored.Name, matcher: review.NewMatcher(spec.MatchConstraints), paramKind: spec.ParamKind, failOpen: *spec.FailurePolicy == admissionv1.Ignore,
	}}
	p.program = sync.OnceValues(func() (*checks, error) {
		scope, err := p.scope(spec.Variables, false)
		if err != nil {
			return nil, err
		}
		tests, messages := make([]expression.Expression, len(spec.Validations)), make([]expression.Expression, len(spec.Validations))
		for i, v := range spec.Validations {
			tests[i] = expression.Bool(v.Expression)
			if v.MessageExpression != "" {
				messages[i] = expression.Text(v.MessageExpression)
			}
		}
		return &checks{scope.Conditions(spec.MatchConditions), scope.Compile(tests), scope.ForMessages().Compile(messages)}, nil
	})
	return []*validatingPolicy{p}
}

// enforce takes a binding's actions on what an attempt violates.
func (p *validatingPolicy) enforce(ctx context.Context, b *binding, attempt *registry.Attempt, form *kinds.Kind, served *kinds.Set) error {
	source := fmt.Sprintf("ValidatingAdmissionPolicy '%s' with binding '%s'", p.name, b.name)
	deny := func(v violation) error { return denial(attempt, v.reason, source+" denied request: "+v.message) }
	allParams, err := b.paramsFor(&p.policy, attempt, served)
	if err != nil && !p.failOpen {
		return deny(violation{message: err.Error()})
	}
	view, err := review.NewView(attempt, form)
	if err != nil {
		return err
	}
	for _, params := range allParams {
		for _, v := range p.violations(ctx, view.Input(params)) {
			if slices.Contains(b.actions, admissionv1.Deny) {
				return deny(v)
			}
			if slices.Contains(b.actions, admissionv1.Warn) {
				warning.AddWarning(ctx, "", "Validation failed for "+source+": "+v.message)
			}
		}
	}
	return nil
}

func (p *validatingPolicy) violations(ctx context.Context, in review.Input) (found []violation) {
	program, err := p.program()
	if err != nil {
		return p.failed(err)
	}
	if met, err := in.Meets(ctx, program.conditions); !met {
		return p.failed(err)
	}
	results, budget, err := in.Evaluate(ctx, program.tests, celconfig.RuntimeCELCostBudget)
	if err != nil {
		return p.failed(err)
	}
	messages := sync.OnceValue(func() []cel.EvaluationResult {
		messages, _, _ := in.Evaluate(ctx, program.messages, budget) // the fixed messages stand in for any that fail
		return messages
	})
	for i, result := range results {
		if result.Error != nil {
			found = append(found, p.failed(result.Error)...)
		} else if v := p.validations[i]; result.EvalResult != types.True {
			message := cmp.Or(lineAt(messages(), i), strings.TrimSpace(v.Message), "failed expression: "+strings.TrimSpace(v.Expression))
			found = append(found, violation{ptr.Deref(v.Reason, ""), message})
		}
	}
	return found
}

// failed applies the failure policy to an error, if there is one.
func (p *validatingPolicy) failed(err error) []violation {
	if err == nil || p.failOpen {
		return nil
	}
	return []violation{{message: err.Error()}}
}

// lineAt returns a result if it is fit to be a message, or else "".
func lineAt(results []cel.EvaluationResult, i int) string {
	if i >= len(results) {
		return ""
	}
	text, _ := results[i].EvalResult.(types.String)
	if line := strings.TrimSpace(string(text)); len(line) <= celconfig.MaxEvaluatedMessageExpressionSizeBytes && !strings.Contains(line, "\n") {
		return line
	}
	return ""
}
