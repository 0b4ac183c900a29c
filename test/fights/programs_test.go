package fights_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

// runOperator runs a controller of Services as kubebuilder scaffolds one: elected, cached, and named by its binary.
func runOperator(
	t *testing.T, namespace, account string, syncService func(context.Context, client.Client, *corev1.Service) error,
) program {
	p := newProgram(t, namespace, account, "")
	mgr, err := manager.New(p.Config, manager.Options{
		LeaderElection:          true,
		LeaderElectionID:        account,
		LeaderElectionNamespace: namespace,
		Cache:                   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		Controller:              config.Controller{SkipNameValidation: new(true)},
	})
	harness.Must(t, err)
	harness.Must(t, builder.ControllerManagedBy(mgr).For(&corev1.Service{}).Complete(reconcile.Func(
		func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			named := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
			return reconcile.Result{}, syncService(ctx, mgr.GetClient(), named)
		})))
	var running sync.WaitGroup
	running.Go(func() {
		if err := mgr.Start(t.Context()); err != nil && t.Context().Err() == nil {
			t.Errorf("%s: %v", account, err)
		}
	})
	t.Cleanup(running.Wait)
	return p
}

// countWrites counts the versions of the namespace's Services that are stored from now on.
func countWrites(t *testing.T, namespace string) *atomic.Int64 {
	fromCache := &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	watcher, err := admin.Watch(t.Context(), &corev1.ServiceList{}, fromCache)
	harness.Must(t, err)
	var writes atomic.Int64
	go func() {
		for range watcher.ResultChan() {
			writes.Add(1)
		}
	}()
	return &writes
}

func TestTwoOperators(t *testing.T) {
	f := newFight(t, service)
	writes := countWrites(t, f.namespace)
	var resets atomic.Int64
	f.operator = runOperator(t, f.namespace, "operator",
		func(ctx context.Context, c client.Client, s *corev1.Service) error {
			_, err := controllerutil.CreateOrUpdate(ctx, c, s, func() error {
				s.Labels = map[string]string{"app": "web"}
				return nil
			})
			resets.Add(1)
			return err
		})
	runOperator(t, f.namespace, "labeller", func(ctx context.Context, c client.Client, s *corev1.Service) error {
		if err := c.Get(ctx, client.ObjectKeyFromObject(s), s); err != nil || s.Labels[teamLabel] != "" {
			return err
		}
		patch := client.MergeFrom(s.DeepCopy())
		metav1.SetMetaDataLabel(&s.ObjectMeta, teamLabel, "a")
		return c.Patch(ctx, s, patch)
	})
	harness.Must(t, f.operator.Create(t.Context(), f.object.DeepCopy()))
	awaitCount(t, writes, 200)

	server := serve(t)
	installed := writes.Load()
	f.awaitEnded()
	fleet.AwaitRenewals(t, admin, server, 1)
	ended, tries := writes.Load(), resets.Load()

	// A person's edit wakes both. It is the only write that is stored.
	f.edit(admin, func(o *unstructured.Unstructured) { o.SetAnnotations(map[string]string{"note": "a"}) })
	awaitCount(t, &resets, tries+1)
	fleet.AwaitRenewals(t, admin, server, 1)
	after := writes.Load() - ended - 1
	t.Logf("stored writes: %d before holdfast was ready, %d until the fight ended, %d since",
		installed, ended-installed, after)
	if labels := admin.Read(t, f.object).GetLabels(); after != 0 || labels[teamLabel] == "" {
		t.Errorf("%d more writes were stored, and the labels are %v", after, labels)
	}
}

func awaitCount(t *testing.T, count *atomic.Int64, want int64) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := count.Load(); got < want {
			return fmt.Errorf("counted %d, want %d", got, want)
		}
		return nil
	})
}

// autoscaler needs no metrics to bring a Deployment up to its minimum.
const autoscaler = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: app},
  spec: {minReplicas: 3, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: app}}}`

func replicasOf(o *unstructured.Unstructured) int64 {
	replicas, _, _ := unstructured.NestedInt64(o.Object, "spec", "replicas")
	return replicas
}

func (f *fight) scale(c *harness.Client, replicas int32) {
	f.Helper()
	scale := &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: f.object.GetName()},
		Spec:       autoscalingv1.ScaleSpec{Replicas: replicas},
	}
	target := &appsv1.Deployment{ObjectMeta: scale.ObjectMeta}
	harness.Must(f, c.SubResource("scale").Update(f.Context(), target, client.WithSubResourceBody(scale)))
}

func TestOperatorAndAutoscaler(t *testing.T) {
	cluster.StartControllerManager(t, "--horizontal-pod-autoscaler-sync-period=200ms",
		"--controllers=horizontal-pod-autoscaler-controller,serviceaccount-controller")
	serve(t)
	f := newFight(t, deployment)
	hpa := admin.ApplyYAML(t, f.namespace, autoscaler)[0]
	harness.Must(t, f.operator.Create(t.Context(), f.object.DeepCopy()))
	awaitScaledUp := func() {
		harness.Eventually(t, func() error {
			if got := replicasOf(admin.Read(t, f.object)); got != 3 {
				return fmt.Errorf("the autoscaler has left %d replicas", got)
			}
			return nil
		})
	}
	for round, want := range []int64{1, 1, 3, 3} {
		awaitScaledUp()
		if got := f.setReplicas(1); got != want {
			t.Fatalf("the operator's write %d left %d replicas, want %d", round+1, got, want)
		}
	}
	if owner := f.awaitEnded().Status.Owner; !strings.HasPrefix(owner, "kube-controller-manager") {
		t.Errorf("the Finding's owner is %q", owner)
	}
	if got := f.setReplicas(0, client.DryRunAll); got != 0 {
		t.Errorf("turning the workload off left %d replicas", got)
	}
	// This one owns nothing but the count, so its set of fields is the same as the autoscaler's.
	downscaler := newProgram(t, f.namespace, "downscaler", "downscaler")
	harness.Must(t, downscaler.Create(t.Context(), harness.Object(t, f.namespace, configMap)))
	awaitRegistered(t, downscaler.user.Name)
	for round, want := range []int64{1, 1, 3} {
		awaitScaledUp()
		answer := f.object.DeepCopy()
		toOne := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 1}}`))
		harness.Must(t, downscaler.Patch(t.Context(), answer, toOne))
		if got := replicasOf(answer); got != want {
			t.Fatalf("the downscaler's write %d left %d replicas, want %d", round+1, got, want)
		}
	}
	harness.Must(t, admin.Delete(t.Context(), hpa))
	harness.Eventually(t, func() error {
		if got := f.setReplicas(1); got != 1 {
			return fmt.Errorf("without an autoscaler, %d replicas are still kept", got)
		}
		return nil
	})
}
