package mutate

import (
	"strings"

	"holdfast.dev/holdfast/internal/rawjson"
	"holdfast.dev/holdfast/internal/restore"
	"holdfast.dev/holdfast/mutate/coverage"
	"holdfast.dev/holdfast/mutate/ownership"
)

// This file answers questions about a stored object, with no write in sight.

// Protected returns, as outcomes with the verdict Protected, the stored fields that policies cover.
func (e *Engine) Protected(request Request, stored []byte, facts Facts) (result Result, err error) {
	defer rawjson.CatchTooWide(&err)
	r, err := NewReview(request, stored, stored)
	if err != nil {
		return result, err
	}
	d := e.newDecision(r, facts)
	if d.Skipped != "" {
		return d.Result, nil
	}
	coverage.ExemptNeverKept(d.tree, r.Kind.GroupKind(), e.Kinds)
	for _, p := range d.selected() {
		if p.Preserve.CreateOnly && d.createOnlyKey(r.stored) != "" {
			d.report(report{rule: createOnlyRule(p), verdict: Protected}, &d.tree.Root)
		}
		for _, rule := range p.Preserve.Rules {
			coverage.Stored(d.tree, rule, func(field *restore.Field) {
				if field.Exemption() == "" && d.conditions.Holds(rule, field) {
					d.report(report{rule: rule, verdict: Protected, owner: ownership.ManagerOf(field)}, field)
				}
			})
		}
	}
	d.Outcomes = d.outcomes()
	return d.Result, nil
}

// Owners finds the owners of a stored object's fields, whether or not a policy covers them.
type Owners struct{ tree *restore.Tree }

// Owners returns those of the review's stored object. They are valid until Release.
func (r *Review) Owners() Owners { return Owners{tree: restore.NewTree(r.stored, nil)} }

// Of returns a manager of the field at a path, or of the atomic value that it is in; or "".
func (o Owners) Of(path Path) string {
	field := o.tree.Root.At(path)
	if field == nil || field.Parent == nil {
		return ""
	}
	owner := ownership.ManagerOf(field)
	if atomic := field.AtomicParent(); owner == "" && atomic != nil {
		owner = ownership.ManagerOf(atomic)
	}
	return strings.Clone(owner)
}
