package audit_test

import (
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/internal/managedfields"
	"holdfast.dev/holdfast/test/harness"
)

const (
	claimPath = "spec.claimRef"
	addClaim  = `{"spec":{"claimRef":{"apiVersion":"v1","kind":"PersistentVolumeClaim","namespace":"shop",
		"name":"` + marker + `","uid":"1","resourceVersion":"1"}}}`
)

func (w *world) createVolume() *object {
	return w.create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + w.namespace + `}, spec: {
		accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: disk.example.com, volumeHandle: a}}}`)
}

// rowsOf returns the fields and states that audit, over all namespaces, has for the world's operator.
func (w *world) rowsOf() (described, names []string) {
	out, _, err := run(w.T, w.cluster.Admin, "--all", "-o", "json")
	harness.Must(w, err)
	for _, row := range decode(w.T, out).Rows {
		if row.User == w.operatorName {
			described = append(described, fmt.Sprint(row.Field, " ", row.State))
			names = append(names, row.Name)
		}
	}
	return described, names
}

func TestADroppedStructIsOneRowWithOneCure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster)
	volume := w.createVolume()
	volume.fight(addClaim)
	var names []string
	harness.Eventually(t, func() (err error) {
		var rows []string
		if rows, names = w.rowsOf(); fmt.Sprint(rows) != "["+claimPath+" Fighting]" {
			return fmt.Errorf("want one fight over %s, got %q", claimPath, rows)
		}
		return nil
	})
	cure, _, err := run(t, cluster.Admin, names[0], "-o", "policy")
	harness.Must(t, err)
	cluster.Admin.Kubectl(t, cure, "apply", "-f", "-")
	harness.Eventually(t, func() error {
		volume.patch(w.other, addClaim)
		volume.reset()
		if !volume.hasMarker() {
			return errors.New("the cure does not keep the struct")
		}
		return nil
	})
}

func TestOfASharedStructOnlyTheOthersPartIsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster)
	volume := w.createVolume()
	volume.patch(w.operator, `{"spec":{"claimRef":{"namespace":"shop","name":"data"}}}`)
	volume.patch(w.other, `{"spec":{"claimRef":{"uid":"1"}}}`)
	volume.reset()
	harness.Eventually(t, func() error {
		if rows, _ := w.rowsOf(); fmt.Sprint(rows) != "["+claimPath+".uid Lost]" {
			return fmt.Errorf("want only the uid, got %q", rows)
		}
		return nil
	})
}

// Some operators write the last-applied annotation themselves. What a person's manifest stated is still not theirs.
func TestReplacingAnothersManifestIsALoss(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster)
	applyAndReset := func(name string) *unstructured.Unstructured {
		manifest := "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", labels: {team: a}}}"
		cluster.Admin.Kubectl(t, manifest, "apply", "-n", w.namespace, "-f", "-")
		live := w.operator.Read(t, harness.Object(t, w.namespace, manifest))
		live.SetLabels(map[string]string{"release": "1"})
		live.SetAnnotations(map[string]string{managedfields.LastApplied: "{}"})
		harness.Must(t, w.operator.Update(t.Context(), live, client.FieldOwner("installer")))
		return live
	}
	if applyAndReset("first").GetLabels()["team"] != "" {
		t.Error("with no policy, the removal does not land")
	}
	finding := w.await("metadata.labels.team", api.FindingLost)
	cluster.Admin.Kubectl(t, w.audit(finding.Name, "-o", "policy"), "apply", "-f", "-")
	round := 0
	harness.Eventually(t, func() error {
		round++
		if applyAndReset(fmt.Sprint("later-", round)).GetLabels()["team"] == "" {
			return errors.New("the cure does not keep the label")
		}
		return nil
	})
}
