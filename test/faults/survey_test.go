package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

// One list vouches for many writes' sources: but not for one that has changed or gone, nor for a later change's writes.
func TestAPauseIsNotOvertakenInARollout(t *testing.T) {
	const own, pairs = "8.0.0", 200
	lag, ns := newLag(t), cluster.Namespace(t)
	release := fleet.Release(own, "1")
	fleet.Create(t, admin, release)
	t.Cleanup(func() { harness.Must(t, admin.Delete(context.Background(), release)) })
	source := func(i int) object { return fleet.V1beta2.Cluster(ns, fmt.Sprint("c", i), own) }
	target := func(i int) object { return fleet.AWSCluster(ns, fmt.Sprint("c", i), fleet.Labels(own, "1")) }
	for i := range pairs {
		fleet.Create(t, admin, target(i), source(i))
	}
	t.Cleanup(func() { harness.Must(t, admin.DeleteAllOf(context.Background(), source(0), client.InNamespace(ns))) })
	server := serve(t, harness.ServeOptions{Flags: lag.flags})
	fleet.AwaitRenewals(t, admin, server, 1)
	var gets atomic.Int64
	lag.intercept.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, ns+"/clusters/") {
			gets.Add(1)
		}
		return false
	}))
	rollOut := func(operator string, from int) {
		fleet.Patch(t, admin, release, `{"spec": {"components": [{"name": "aws-operator", "version": "`+operator+`"}]}}`)
		for i := from; i < pairs; i++ {
			fleet.AwaitLabels(t, admin, target(i), fleet.Labels(own, operator))
		}
	}

	rollOut("2", 0)
	if got := gets.Load(); got >= pairs {
		t.Errorf("%d sources were read one by one, for %d writes", got, pairs)
	}
	defer lag.hold("/clusters")()
	const stopped = 10
	for i := 0; i < stopped; i += 2 {
		fleet.Patch(t, admin, source(i), `{"spec": {"paused": true}}`)
		harness.Must(t, admin.Delete(t.Context(), source(i+1)))
	}
	rollOut("3", stopped)
	fleet.AwaitRenewals(t, admin, server, 1)
	for i := range stopped {
		if got := admin.Read(t, target(i)).GetLabels()[fleet.OperatorLabel]; got != "2" {
			t.Errorf("the target of the stopped Cluster %d moved to operator %s", i, got)
		}
	}
}
