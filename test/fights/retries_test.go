package fights_test

import (
	"fmt"
	"strconv"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

const teamNote = "example.org/note"

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// annotate is the labeller's write through status, which holdfast is not sent.
func (f *fight) annotate(key, value string) {
	f.Helper()
	patch := mergePatch(`{"metadata": {"annotations": {%q: %q}}}`, key, value)
	harness.Must(f, f.labeller.Status().Patch(f.Context(), f.object.DeepCopy(), patch))
}

// refused sends an operator's change with an invalid label, so that it is reviewed and never stored, as in a conflict.
func (f *fight) refused(change func(*unstructured.Unstructured)) {
	f.Helper()
	object := f.operator.Read(f, f.object)
	change(object)
	harness.Must(f, unstructured.SetNestedField(object.Object, "not valid", "metadata", "labels", "app"))
	if err := f.operator.Update(f.Context(), object); !apierrors.IsInvalid(err) {
		f.Fatalf("the write got %v", err)
	}
}

func dropNote(o *unstructured.Unstructured) {
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", teamNote)
}

func (f *fight) keepsNote() bool {
	f.Helper()
	return f.edit(f.operator.Client, dropNote).GetAnnotations()[teamNote] != ""
}

func (f *fight) setReplicas(replicas int64, options ...client.UpdateOption) int64 {
	f.Helper()
	return replicasOf(f.edit(f.operator.Client, func(o *unstructured.Unstructured) {
		harness.Must(f, unstructured.SetNestedField(o.Object, replicas, "spec", "replicas"))
	}, options...))
}

// newScaledFight has an autoscaler that the test plays. It returns once holdfast knows of it.
func newScaledFight(t *testing.T) (f *fight, scaler *harness.Client) {
	f = newFight(t, deployment)
	admin.ApplyYAML(t, f.namespace, autoscaler)
	harness.Must(t, f.operator.Create(t.Context(), f.object.DeepCopy()))
	scaler = newProgram(t, "kube-system", "horizontal-pod-autoscaler", "kube-controller-manager").Client
	f.scale(scaler, 3)
	harness.Eventually(t, func() error {
		overwrite := f.object.DeepCopy()
		harness.Must(t, f.operator.Update(t.Context(), overwrite, client.DryRunAll))
		if got := replicasOf(overwrite); got != 3 {
			return fmt.Errorf("an overwrite leaves %d replicas", got)
		}
		return nil
	})
	return f, scaler
}

func TestWhatCountsAsAPutBack(t *testing.T) {
	serve(t)
	inParallel(t, map[string]func(*testing.T){
		"no retry after a write to status":         retryAfterStatus,
		"no retry after a write to scale":          retryAfterScale,
		"no retries of two programs in turn":       retriesInTurn,
		"none for a program that only clears":      namesakeClears,
		"one through status":                       putBackThroughStatus,
		"one through status, among other changes":  putBackAmongChanges,
		"each replica count is a fight of its own": newCountLands,
		"one of a count, among other changes":      countPutBackAmongChanges,
		"none without managedFields":               noneWithoutManagedFields,
	})
}

func retryAfterStatus(t *testing.T) {
	f := newFight(t, service).begin()
	f.annotate(teamNote, "a")
	for try := range 2 * lossesInAFight {
		f.refused(dropNote)
		fleet.Patch(t, admin, f.object.DeepCopy(), fmt.Sprintf(`{"metadata": {"labels": {"try": "%d"}}}`, try))
	}
	f.refused(dropNote)
	f.annotate("example.org/checked", "now") // the owner itself is what the write meets
	if f.keepsNote() {
		t.Errorf("nobody put the annotation back, but it was kept: %q", f.operator.Warnings())
	}
}

func retryAfterScale(t *testing.T) {
	f, _ := newScaledFight(t)
	for try := range 2 * lossesInAFight {
		f.refused(func(o *unstructured.Unstructured) { unstructured.RemoveNestedField(o.Object, "spec", "replicas") })
		progress := mergePatch(`{"status": {"replicas": %d}}`, try+1)
		harness.Must(t, admin.Status().Patch(t.Context(), f.object.DeepCopy(), progress))
	}
	if got := f.setReplicas(1); got != 1 {
		t.Errorf("nobody put the count back, but %d replicas were kept", got)
	}
}

// Each program's refused write looks like a change of the other's value, but the autoscaler's count never went.
func retriesInTurn(t *testing.T) {
	f, _ := newScaledFight(t)
	other := *f
	other.operator = f.labeller
	scaleDown := func(o *unstructured.Unstructured) {
		harness.Must(t, unstructured.SetNestedField(o.Object, int64(2), "spec", "replicas"))
	}
	for try, writer := range []*fight{f, &other, f, &other, f, &other} {
		writer.refused(scaleDown)
		progress := mergePatch(`{"status": {"replicas": %d}}`, try+1)
		harness.Must(t, admin.Status().Patch(t.Context(), f.object.DeepCopy(), progress))
	}
	if got := f.setReplicas(2); got != 2 {
		t.Errorf("nobody put the count back, but %d replicas were kept", got)
	}
}

// One program marks work with a label, and its worker clears it. The name that they share makes the worker no author.
func namesakeClears(t *testing.T) {
	f := newFight(t, configMap)
	f.labeller = newProgram(t, f.namespace, "backup-agent", "backup-agent")
	f.begin()
	f.operator = newProgram(t, f.namespace, "backup-agent-worker", "worker")
	f.goesOn()
}

func putBackThroughStatus(t *testing.T) {
	f := newFight(t, service).begin()
	for round, want := range []bool{false, false, true} {
		f.annotate(teamNote, "a")
		if kept := f.keepsNote(); kept != want {
			t.Fatalf("in round %d, kept is %t", round+1, kept)
		}
	}
}

func putBackAmongChanges(t *testing.T) {
	f := newFight(t, service).begin()
	round := 0
	harness.Eventually(t, func() error {
		round++
		f.annotate("example.org/round", strconv.Itoa(round))
		f.annotate(teamNote, "a")
		if !f.keepsNote() {
			return fmt.Errorf("the fight goes on after %d rounds", round)
		}
		return nil
	})
}

func newCountLands(t *testing.T) {
	f, scaler := newScaledFight(t)
	for _, count := range []int64{2, 5, 1} {
		for round, want := range []int64{count, count, 3, 3} {
			if got := f.setReplicas(count); got != want {
				t.Fatalf("write %d of the count %d left %d replicas, want %d", round+1, count, got, want)
			}
			f.scale(scaler, 3)
		}
	}
	if got := f.setReplicas(2); got != 3 {
		t.Errorf("the first fight is forgotten: there are %d replicas", got)
	}
}

// The count comes back by a write to the Deployment itself, not to scale, and the spec differs in each round.
func countPutBackAmongChanges(t *testing.T) {
	f, _ := newScaledFight(t)
	for round, want := range []int64{2, 2, 4} {
		if got := f.setReplicas(2); got != want {
			t.Fatalf("write %d left %d replicas, want %d", round+1, got, want)
		}
		fleet.Patch(t, admin, f.object.DeepCopy(), fmt.Sprintf(`{"spec": {"minReadySeconds": %d}}`, round+1))
		harness.Must(t, f.labeller.Patch(t.Context(), f.object.DeepCopy(), mergePatch(`{"spec": {"replicas": 4}}`)))
	}
}

// Nothing there tells an author from a program that only clears what it is sent, so the removal always lands.
func noneWithoutManagedFields(t *testing.T) {
	f := newFight(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}").begin()
	if owners := admin.Read(t, f.object).GetManagedFields(); len(owners) > 0 {
		t.Fatalf("the API server has recorded %v", owners)
	}
	f.goesOn()
	for _, finding := range f.findings() {
		if finding.Status.State != api.FindingLost {
			t.Errorf("there is a Finding %+v", finding.Status)
		}
	}
}
