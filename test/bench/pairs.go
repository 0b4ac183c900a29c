package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

const (
	plainClients = 8
	teamLabel    = "team"
)

// prunePolicy gives each target the team of its source's Release.
const prunePolicy = `
apiVersion: holdfast.dev/v1alpha1
kind: SyncPolicy
metadata: {name: teams}
spec:
  source: {group: cluster.x-k8s.io, kind: Cluster}
  references: [{path: spec.infrastructureRef}]
  targets: [{group: ` + fleet.InfrastructureGroup + `, kind: AWSCluster}]
  lookups:
  - name: release
    resource: {group: release.giantswarm.io, kind: Release}
    objectName: '"v" + source.metadata.labels["` + fleet.ReleaseLabel + `"]'
  labels:
  - {key: team, prune: true, value: 'release.metadata.?labels.?team.orValue("")'}
`

var (
	sources = schema.GroupVersionResource{Group: "cluster.x-k8s.io", Version: "v1beta2", Resource: "clusters"}
	targets = schema.GroupVersionResource{Group: fleet.InfrastructureGroup, Version: "v1beta2", Resource: "awsclusters"}
	// twins are like the targets, in a group that holdfast neither watches nor is sent.
	twins = schema.GroupVersionResource{Group: "infrastructure.example.com", Version: "v1beta2", Resource: "awsclusters"}
)

// pairs is n Clusters, each with an AWSCluster that is in sync and a twin of that.
type pairs struct {
	harness.T
	n         int
	cluster   *harness.Cluster
	namespace string
	client    metadata.Interface
	// moved has the name of each target or twin whose labels a watch has seen change.
	moved chan string
	edits int
}

func newPairs(t harness.T, n int) *pairs {
	c := harness.Start(t, harness.Options{})
	c.Admin.ApplyYAML(t, "", fleet.CRDs+fleet.CRD(twins.Group, "AWSCluster", "Namespaced", twins.Version))
	client, err := metadata.NewForConfig(c.Admin.Config)
	harness.Must(t, err)
	p := &pairs{T: t, n: n, cluster: c, namespace: c.Namespace(t), client: client, moved: make(chan string, 2*n)}
	fleet.Create(t, c.Admin, fleet.Release(release, operatorVersion), fleet.Release(nextRelease, "10.0.0"))
	p.each(func(name string) error {
		target := fleet.AWSCluster(p.namespace, name, fleet.Labels(release, operatorVersion))
		twin, ctx := target.DeepCopy(), context.Background()
		twin.SetAPIVersion(twins.GroupVersion().String())
		return errors.Join(c.Admin.Create(ctx, fleet.V1beta2.Cluster(p.namespace, name, release)), c.Admin.Create(ctx, target), c.Admin.Create(ctx, twin))
	})
	p.watch(targets)
	p.watch(twins)
	return p
}

func pairName(i int) string { return fmt.Sprintf("cluster-%05d", i) }

// each does something for every pair, from the plain clients.
func (p *pairs) each(do func(name string) error) {
	var group errgroup.Group
	group.SetLimit(plainClients)
	for i := range p.n {
		group.Go(func() error { return do(pairName(i)) })
	}
	harness.Must(p, group.Wait())
}

func (p *pairs) watch(resource schema.GroupVersionResource) {
	ctx, stop := context.WithCancel(context.Background())
	p.Cleanup(stop)
	informer := metadatainformer.NewFilteredMetadataInformer(p.client, resource, p.namespace, 0, cache.Indexers{}, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		if object := after.(metav1.Object); !maps.Equal(object.GetLabels(), before.(metav1.Object).GetLabels()) {
			p.moved <- object.GetName()
		}
	}})
	harness.Must(p, err)
	go informer.RunWithContext(ctx)
	harness.Must(p, poll(informer.HasSynced))
}

// timeUntilMoved returns the seconds from the start of change until n different objects have been seen to move.
func (p *pairs) timeUntilMoved(n int, change func()) float64 {
	start, seen := time.Now(), map[string]bool{}
	change()
	for len(seen) < n {
		select {
		case name := <-p.moved:
			seen[name] = true
		case <-time.After(harness.Patience):
			p.Fatalf("only %d of %d objects moved", len(seen), n)
		}
	}
	return time.Since(start).Seconds()
}

func (p *pairs) patch(resource schema.GroupVersionResource, name, patch string) error {
	_, err := p.client.Resource(resource).Namespace(p.namespace).Patch(context.Background(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

func labelPatch(key, value string) string {
	return fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value)
}

func (p *pairs) newVersion() string {
	p.edits++
	return fmt.Sprintf("9.0.%d", p.edits)
}

// editRelease returns the seconds that one edit takes to reach every target.
func (p *pairs) editRelease() float64 {
	version := p.newVersion()
	patch, err := json.Marshal(fleet.Release(release, version))
	harness.Must(p, err)
	took := p.timeUntilMoved(p.n, func() { fleet.Patch(p, p.cluster.Admin, fleet.Release(release, version), string(patch)) })
	stale, err := p.client.Resource(targets).List(context.Background(), metav1.ListOptions{LabelSelector: fleet.OperatorLabel + "!=" + version})
	harness.Must(p, err)
	if len(stale.Items) > 0 {
		p.Fatalf("%d targets are not on aws-operator %s", len(stale.Items), version)
	}
	return took
}

// setTeam returns the seconds that the Release's team takes to reach every target, or with "" to leave them all.
func (p *pairs) setTeam(team string) float64 {
	took := p.timeUntilMoved(p.n, func() { fleet.Label(p, p.cluster.Admin, fleet.Release(release, ""), teamLabel, team) })
	list, err := p.client.Resource(targets).List(context.Background(), metav1.ListOptions{})
	harness.Must(p, err)
	for _, target := range list.Items {
		got, hasTeam := target.Labels[teamLabel]
		_, hasRecord := target.Annotations[api.SyncedPrefix+"awscluster"]
		if want := team != ""; got != team || hasTeam != want || hasRecord != want || target.Labels[fleet.ReleaseLabel] != release {
			p.Fatalf("with the team %q, %s has labels %v and annotations %v", team, target.Name, target.Labels, target.Annotations)
		}
	}
	return took
}

// patchTwins returns the seconds that plain clients take to do the same.
func (p *pairs) patchTwins() float64 {
	patch := labelPatch(fleet.OperatorLabel, p.newVersion())
	return p.timeUntilMoved(p.n, func() { p.each(func(name string) error { return p.patch(twins, name, patch) }) })
}

// padSources gives each source 20 KB of spec that no policy reads.
func (p *pairs) padSources() {
	variables := repeat(100, `{"name":"variable-%03d","value":{"enabled":true,"text":"`+strings.Repeat("x", 141)+`"}}`)
	p.each(func(name string) error {
		return p.patch(sources, name, `{"spec":{"topology":{"variables":[`+variables+`]}}}`)
	})
}

// targetWrites is the API server's own count of requests to write a target, failed ones included.
func (p *pairs) targetWrites() (writes int) {
	metrics := p.cluster.Metrics(p)
	for _, verb := range []string{"POST", "PUT", "PATCH", "APPLY"} {
		writes += int(metrics.Sum("apiserver_request_total", "group="+targets.Group, "verb="+verb))
	}
	return writes
}

// awaitTargetWrites waits for that count to reach n. A watch can see a write before the API server has counted it.
func (p *pairs) awaitTargetWrites(n int) {
	harness.Eventually(p, func() error {
		if got := p.targetWrites(); got < n {
			return fmt.Errorf("the API server has counted %d writes to targets, want %d", got, n)
		}
		return nil
	})
}
