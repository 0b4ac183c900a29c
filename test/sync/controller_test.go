package sync_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

const (
	namespaceToPods = "source: {kind: Namespace}\ntargets: [{kind: Pod}]\n" + carryTeam
	podSpec         = "{restartPolicy: %s, containers: [{name: c, image: i}]}"
)

// controller creates a controller of Pods that have these labels.
func (s scene) controller(apiVersion, kind, selector, podLabels string) object {
	s.Helper()
	restart, manual := "Always", ""
	if kind == "Job" {
		restart, manual = "Never", "manualSelector: true,"
	}
	o := harness.Object(s, s.ns, fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: app},
		spec: {%s selector: %s, template: {metadata: {labels: {%s}}, spec: %s}}}`,
		apiVersion, kind, manual, selector, podLabels, fmt.Sprintf(podSpec, restart)))
	fleet.Create(s, admin, o)
	return o
}

// pod creates a Pod as its controller does.
func (s scene) pod(controller object, podLabels string) object {
	s.Helper()
	o := harness.Object(s, s.ns, fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {generateName: app-, labels: {%s}}, spec: %s}",
		podLabels, fmt.Sprintf(podSpec, "Always")))
	o.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(controller, controller.GroupVersionKind())})
	fleet.Create(s, cluster.As(s, harness.Operator), o)
	return o
}

// teamOnPods puts team=payments on the scene's Pods, and returns once admission does.
func (s scene) teamOnPods() (policy object) {
	s.Helper()
	s.label(s.namespace(), "team", "payments")
	policy = s.policy("p", namespaceToPods)
	probe := "{apiVersion: v1, kind: Pod, metadata: {name: probe}, spec: " + fmt.Sprintf(podSpec, "Always") + "}"
	s.stamped(harness.Object(s, s.ns, probe), labels{"team": "payments"})
	return policy
}

func TestASelectedLabelNeverMoves(t *testing.T) {
	serve(t, harness.ServeOptions{})
	const (
		byTeam = "{matchLabels: {team: fraud}}"
		fraud  = "app: a, team: fraud"
	)
	for name, c := range map[string]struct{ apiVersion, kind, selector, labels string }{
		"ReplicaSet":            {"apps/v1", "ReplicaSet", byTeam, fraud},
		"StatefulSet":           {"apps/v1", "StatefulSet", byTeam, fraud},
		"DaemonSet":             {"apps/v1", "DaemonSet", byTeam, fraud},
		"Job":                   {"batch/v1", "Job", byTeam, fraud},
		"ReplicationController": {"v1", "ReplicationController", "{team: fraud}", fraud},
		"custom":                {"example.com/v1", "Widget", byTeam, fraud},
		"custom, as text":       {"example.com/v1", "Widget", "'team in (fraud)'", fraud},
		"In":                    {"apps/v1", "ReplicaSet", "{matchExpressions: [{key: team, operator: In, values: [fraud]}]}", fraud},
		"DoesNotExist":          {"apps/v1", "ReplicaSet", "{matchExpressions: [{key: team, operator: DoesNotExist}]}", "app: a"},
	} {
		run(t, name, func(s scene) {
			controller := s.controller(c.apiVersion, c.kind, c.selector, c.labels)
			old := s.pod(controller, c.labels)
			policy := s.teamOnPods()
			created := s.pod(controller, c.labels)
			s.has(created, old.GetLabels())
			s.counted(policy, counts{Conflict: 2}, "its controller "+c.kind, "selects it by team")
			s.untouched(old, created)

			// A person may take a Pod from its controller, which then releases it.
			s.patch(old, `{"metadata": {"labels": {"team": null}}}`)
			s.has(old, labels{"app": "a"})
			s.patch(created, `{"metadata": {"ownerReferences": null}}`)
			s.await(created, labels{"app": "a", "team": "payments"})
		})
	}
	for _, shape := range []string{
		"status: {selector: team=fraud}", "status: {labelSelector: " + byTeam + "}",
		"spec: {labelSelector: " + byTeam + "}", "spec: {podSelector: " + byTeam + "}",
	} {
		run(t, shape, func(s scene) {
			pod := s.pod(s.apply("{apiVersion: example.com/v1, kind: Widget, metadata: {name: app}, " + shape + "}")[0], fraud)
			s.counted(s.teamOnPods(), counts{Conflict: 1}, "selects it by team")
			s.untouched(pod)
		})
	}
	run(t, "an operator that states no selector", func(s scene) {
		const instance = "app.kubernetes.io/instance"
		controller := s.create("Widget", "name: db", "")
		pointing := []object{
			s.pod(controller, "widgets.example.com/cluster: db"), s.pod(controller, instance+": db"),
			s.pod(controller, "team: "+string(controller.GetUID())),
		}
		plain := s.pod(controller, "team: db")
		policy := s.policy("p", strings.Replace(namespaceToPods, "{key: team}", "{key: team}, {key: '*/cluster'}, {key: "+instance+"}", 1))
		for _, value := range []string{"db", "other"} { // a value that holdfast set points to nothing
			s.patch(s.namespace(), fmt.Sprintf(`{"metadata": {"labels": {"team": "red", "widgets.example.com/cluster": "x", %q: %q}}}`, instance, value))
			s.await(plain, labels{"team": "red", "widgets.example.com/cluster": "x", instance: value})
			if value == "db" {
				s.await(pointing[1], labels{"team": "red", "widgets.example.com/cluster": "x", instance: value})
				pointing[1] = admin.Read(s, pointing[1])
			}
		}
		s.counted(policy, counts{InSync: 1, Conflict: 3}, "its controller Widget")
		s.untouched(pointing...)
	})
	run(t, "a selector for Pods holds no label that holdfast gave another kind", func(s scene) {
		controller := s.apply("{apiVersion: example.com/v1, kind: Widget, metadata: {name: app}, " +
			"status: {selector: team=red}}")[0]
		s.label(s.namespace(), "team", "red")
		s.policy("p", strings.Replace(namespaceToPods, "{kind: Pod}", "{group: example.com, kind: Gadget}", 1))
		target := s.gadget("name: a")
		owner := metav1.NewControllerRef(controller, controller.GroupVersionKind())
		target.SetOwnerReferences([]metav1.OwnerReference{*owner})
		fleet.Create(s, admin, target)
		s.await(target, labels{"team": "red"})
		s.label(s.namespace(), "team", "blue")
		s.await(target, labels{"team": "blue"})
	})
	run(t, "a synced label that points to the controller is held", func(s scene) {
		const key = "widgets.example.com/cluster"
		pod := s.pod(s.create("Widget", "name: db", ""), key+": db")
		s.label(s.namespace(), key, "db")
		s.counted(s.policy("p", strings.Replace(namespaceToPods, "{key: team}", "{key: "+key+"}", 1)), counts{InSync: 1})
		s.held(pod, key)
	})
	run(t, "another label moves", func(s scene) {
		controller := s.controller("apps/v1", "ReplicaSet", "{matchLabels: {app: a}}", fraud)
		old := s.pod(controller, fraud)
		s.teamOnPods()
		s.await(old, labels{"app": "a", "team": "payments"})
		s.has(s.pod(controller, fraud), labels{"app": "a", "team": "payments"})
	})
	run(t, "a change of selector ends the conflict", func(s scene) {
		controller := s.controller("example.com/v1", "Widget", byTeam, fraud)
		pod := s.pod(controller, fraud)
		s.counted(s.teamOnPods(), counts{Conflict: 1})
		s.patch(controller, `{"spec": {"selector": {"matchLabels": {"team": null, "app": "a"}}}}`)
		s.await(pod, labels{"app": "a", "team": "payments"})
	})
}

func TestAControllerThatMayNotBeRead(t *testing.T) {
	s := newScene(t)
	const anything = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	const scalable = "{type: object, properties: {status: {type: object, properties: {selector: {type: string}}}}}"
	fleet.Install(s, admin, strings.Replace(fleet.CRD("plain.example.com", "Database", "Namespaced", "v1"),
		anything, "{type: object, properties: {spec: {type: object, properties: {size: {type: string}}}}}", 1)+
		strings.Replace(fleet.CRD("plain.example.com", "Scaled", "Namespaced", "v1"), anything, scalable, 1)+
		strings.Replace(fleet.CRD("plain.example.com", "Pool", "Namespaced", "v1"), anything, scalable, 1))
	s.grant("pods", `
- {apiGroups: [plain.example.com], resources: [pools], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}`)
	serveRestricted(s, noBuiltins()...)
	policy := s.teamOnPods()
	moved := labels{"app": "a", "team": "payments"}

	// These kinds have no spec.selector, which their schemas show.
	for _, controller := range admin.ApplyYAML(s, s.ns, `{apiVersion: plain.example.com/v1, kind: Database, metadata: {name: a}}
---
{apiVersion: plain.example.com/v1, kind: Scaled, metadata: {name: a}}
---
{apiVersion: plain.example.com/v1, kind: Pool, metadata: {name: a}}
---
{apiVersion: v1, kind: Secret, metadata: {name: a}}`) {
		for range 2 { // the second comes after any watch of the kind has been refused
			s.await(s.pod(controller, "app: a, team: fraud"), moved)
		}
	}

	pod := s.pod(s.controller("apps/v1", "ReplicaSet", "{matchLabels: {app: a}}", "app: a"), "app: a, team: fraud")
	s.has(pod, labels{"app": "a", "team": "fraud"})
	message := s.ready(policy, api.ReasonForbidden, "replicasets")
	s.untouched(pod)
	s.grant("asked", "- "+rule.FindString(message))
	s.await(pod, moved)
	s.ready(policy, api.ReasonActive)
}
