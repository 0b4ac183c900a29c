package sync_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

const defaultOnDeployments = `source: {kind: Namespace}
targets: [{group: apps, kind: Deployment}]
labels: [{key: team, onlyIfAbsent: true, prune: true}]`

func TestARecordThatHoldfastDidNotWrite(t *testing.T) {
	server := serve(t, harness.ServeOptions{})
	cluster.StartControllerManager(t, "--controllers=deployment,serviceaccount")
	const record = api.SyncedPrefix + "deployment"
	team := func(s scene, deployment object, value string) {
		s.Helper()
		s.label(s.namespace(), "team", value)
		s.await(deployment, labels{"team": value})
	}
	// rollOut leaves a ReplicaSet that has the Deployment's annotations as they are now.
	rollOut := func(s scene, deployment object) {
		s.awaitAnnotation(deployment, "deployment.kubernetes.io/revision", "1")
		admin.Kubectl(s, "", "-n", s.ns, "set", "image", "deployment/app", "c=second")
		s.awaitAnnotation(deployment, "deployment.kubernetes.io/revision", "2")
	}
	labelled := func(s scene) (policy, deployment object) {
		s.label(s.namespace(), "team", "red")
		policy = s.policy("p", defaultOnDeployments)
		deployment = s.deployment("name: app", "containers: [{name: c, image: first}]")
		s.await(deployment, labels{"team": "red"})
		s.awaitCopied(deployment, record)
		rollOut(s, deployment)
		return policy, deployment
	}
	undoInAnOutage := func(s scene, deployment object, meanwhile func()) {
		before := admin.Read(s, deployment).GetAnnotations()[record]
		server.Kill()
		admin.Kubectl(s, "", "-n", s.ns, "rollout", "undo", "deployment/app")
		if admin.Read(s, deployment).GetAnnotations()[record] == before {
			s.Fatal("the undo left the record as it was")
		}
		meanwhile()
		server.Start(t)
	}

	run(t, "an undo claims no label that is now the Deployment's own", func(s scene) {
		_, deployment := labelled(s)
		s.patch(s.namespace(), noTeam)
		s.await(deployment, nil)
		s.label(deployment, "team", "red")
		undoInAnOutage(s, deployment, func() { s.label(s.namespace(), "team", "blue") })
		s.awaitAnnotation(deployment, record, ":$")
		s.has(admin.Read(s, deployment), labels{"team": "red"})
	})
	run(t, "an undo gives up no label that holdfast has moved since", func(s scene) {
		_, deployment := labelled(s)
		team(s, deployment, "blue")
		undoInAnOutage(s, deployment, func() { s.patch(s.namespace(), noTeam) })
		s.await(deployment, nil)
	})
	run(t, "an undo to before there was a record", func(s scene) {
		// On one that is applied, nobody would own the label, just as if another webhook had set it.
		admin.Kubectl(s, "", "-n", s.ns, "create", "deployment", "app", "--image=c:first")
		deployment := harness.Object(s, s.ns, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}}")
		s.patch(deployment, `{"metadata": {"labels": null}}`)
		rollOut(s, deployment)
		s.policy("p", defaultOnDeployments)
		team(s, deployment, "red")
		undoInAnOutage(s, deployment, func() { s.label(s.namespace(), "team", "blue") })
		s.await(deployment, labels{"team": "blue"})
	})
	run(t, "a backup brings the label with its record", func(s scene) {
		policy, deployment := labelled(s)
		backup := admin.Read(s, deployment)
		backup.SetName("restored")
		backup.SetResourceVersion("")
		backup.SetManagedFields(nil)
		fleet.Create(s, admin, backup)
		s.counted(policy, counts{InSync: 2})
		team(s, backup, "blue")
	})
}

// awaitCopied waits until a ReplicaSet has a Deployment's annotation.
func (s scene) awaitCopied(deployment object, key string) {
	s.Helper()
	want := admin.Read(s, deployment).GetAnnotations()[key]
	harness.Eventually(s, func() error {
		var replicaSets appsv1.ReplicaSetList
		harness.Must(s, admin.List(s.Context(), &replicaSets, client.InNamespace(s.ns)))
		if len(replicaSets.Items) == 0 || replicaSets.Items[0].Annotations[key] != want {
			return fmt.Errorf("no ReplicaSet has %s=%s", key, want)
		}
		return nil
	})
}
