package fights_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

// holdLease has the operator create a Lease, and returns a function that renews it.
func (f *fight) holdLease() (renew func()) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "operator"}}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	harness.Must(f, f.operator.Create(f.Context(), lease))
	return func() {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		harness.Must(f, f.operator.Update(f.Context(), lease))
	}
}

func TestOperatorThatRanBeforeTheInstall(t *testing.T) {
	f := newFight(t, configMap)
	f.operator = newProgram(t, f.namespace, "operator", "manager")
	f.begin()
	renew := f.holdLease()
	front := newFront(t)
	server := front.serve(t)

	// It only ever removes, which shows no name, so it may be no author. Its fight is reported all the same.
	f.goesOn()
	f.awaitFinding(func(status api.FindingStatus) bool { return status.State == api.FindingFighting })
	harness.Eventually(t, func() error {
		renew()
		if !isKnown(t, f.operator.user) {
			return errors.New("the operator is not known")
		}
		return nil
	})
	f.wantKept(f.operator.Client)
	f.awaitEnded()

	t.Run("then learning costs nothing", func(t *testing.T) {
		f.awaitEvent("FightEnded")
		f.awaitEvent("FieldsKept")
		awaitRegistered(t, f.operator.user.Name)
		awaitRegistered(t, f.labeller.user.Name)
		fleet.AwaitRenewals(t, admin, server, 1)
		reviews, requests := front.sent(f.namespace), len(ownRequests(t))
		for i := range 2 {
			renew()
			f.label(f.labeller.Client)
			f.edit(f.operator.Client, func(o *unstructured.Unstructured) {
				o.Object["data"] = map[string]any{"a": strconv.Itoa(i)}
			})
			fleet.AwaitRenewals(t, admin, server, 1)
		}
		if more := front.sent(f.namespace) - reviews; more > 0 {
			t.Errorf("holdfast was sent %d writes of known programs that lose nothing", more)
		}
		for _, request := range ownRequests(t)[requests:] {
			t.Errorf("at rest, holdfast asked to %s %s", request.Verb, request.RequestURI)
		}
	})
}

func TestOperatorWithNoLeaseThatRanBeforeTheInstall(t *testing.T) {
	cases := []struct {
		account, manager string
		ends             bool
	}{
		{account: "wiper", manager: "wiper", ends: true},
		{account: "shop-web-operator", manager: "web-operator", ends: true},
		{account: "csi-controller", manager: "controller"},
		{account: "csi-controller-manager", manager: "controller-manager"},
		{account: "manager", manager: "manager"},
		{account: "helm", manager: "helm"},
	}
	var fights []*fight
	for _, c := range cases {
		f := newFight(t, configMap)
		f.operator = newProgram(t, f.namespace, c.account, c.manager)
		fights = append(fights, f.begin())
	}
	serve(t)
	for i, c := range cases {
		t.Run(c.account, func(t *testing.T) {
			f := fights[i]
			f.T = t
			f.loses(1) // nobody saw who set the label
			if c.ends {
				f.ends()
				return
			}
			f.goesOn()
			f.awaitFinding(func(status api.FindingStatus) bool { return status.State == api.FindingFighting })
		})
	}
}

// ownRequests returns holdfast's, but for its election, and for the discovery that follows a start.
func ownRequests(t *testing.T) []auditv1.Event {
	return slices.DeleteFunc(cluster.Requests(t, harness.Holdfast.Name), func(request auditv1.Event) bool {
		return request.ObjectRef == nil || request.ObjectRef.Resource == "leases"
	})
}

// awaitLearning returns once all that holdfast has learned so far is stored.
func awaitLearning(t *testing.T, namespace string) {
	t.Helper()
	last := newProgram(t, namespace, "last", "last")
	harness.Must(t, last.Create(t.Context(), harness.Object(t, namespace,
		"{apiVersion: v1, kind: ConfigMap, metadata: {generateName: last-}}")))
	awaitKnown(t, last.user)
}

func dryRunTeachesNothing(t *testing.T) {
	f := newFight(t, configMap).begin()
	stranger := newProgram(t, f.namespace, "stranger", "stranger")
	harness.Must(t, stranger.Create(t.Context(), f.on(f.namespace, "new").object, client.DryRunAll))
	f.edit(stranger.Client, func(o *unstructured.Unstructured) {
		o.SetLabels(map[string]string{"stranger": "a"})
	}, client.DryRunAll)
	for range 2 * lossesInAFight {
		if f.reset(f.operator.Client, client.DryRunAll) {
			t.Fatal("dry runs have started a fight")
		}
		f.wantRemoved(f.labeller.Client)
		f.label(f.labeller.Client)
	}
	awaitLearning(t, f.namespace)
	if isKnown(t, stranger.user) {
		t.Error("a dry run has taught holdfast a name")
	}
	if finding := f.ends(); finding.Status.Lost != lossesInAFight || len(f.findings()) != 1 {
		t.Errorf("dry runs were counted: %+v", f.findings())
	}
}

// An outage shows any client the URL of the webhooks that fail closed.
func onlyTheAPIServerTeaches(t *testing.T) {
	f := newFight(t, configMap).begin()
	urls := map[admissionv1.FailurePolicyType]string{}
	for _, webhook := range webhooks(t) {
		urls[*webhook.FailurePolicy] = *webhook.ClientConfig.URL
	}
	revealed := urls[admissionv1.Fail]
	bare := revealed[:strings.LastIndex(revealed, "/")]
	labelled := admin.Read(t, f.object)
	wiped := f.edit(admin, func(o *unstructured.Unstructured) { o.SetLabels(f.object.GetLabels()) }, client.DryRunAll)

	stranger := harness.ServiceAccount(f.namespace, "stranger")
	for _, url := range []string{revealed, bare} {
		postReview(t, url, stranger, wiped, labelled)
		for version := range 2 * lossesInAFight {
			before, after := labelled.DeepCopy(), wiped.DeepCopy()
			before.SetResourceVersion(strconv.Itoa(version + 1))
			after.SetResourceVersion(strconv.Itoa(version + 1))
			postReview(t, url, f.operator.user, before, after)
		}
	}
	// The same review does teach, with the token that only the API server has.
	control := harness.ServiceAccount(f.namespace, "control")
	postReview(t, urls[admissionv1.Ignore], control, wiped, labelled)
	awaitKnown(t, control)
	if isKnown(t, stranger) {
		t.Error("a caller that is not the API server has taught holdfast a name")
	}
	if finding := f.ends(); finding.Status.Lost != lossesInAFight {
		t.Errorf("its reviews were counted: %+v", finding.Status)
	}
}

func postReview(t *testing.T, url string, user harness.User, before, after *unstructured.Unstructured) {
	t.Helper()
	body, err := json.Marshal(reviewv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &reviewv1.AdmissionRequest{
			UID:       "1",
			Kind:      metav1.GroupVersionKind(after.GroupVersionKind()),
			Namespace: after.GetNamespace(),
			Name:      after.GetName(),
			Operation: reviewv1.Update,
			UserInfo:  authenticationv1.UserInfo{Username: user.Name},
			OldObject: runtime.RawExtension{Object: before},
			Object:    runtime.RawExtension{Object: after},
		},
	})
	harness.Must(t, err)
	response, err := (&http.Client{Transport: toHoldfast(t)}).Post(url, "application/json", bytes.NewReader(body))
	harness.Must(t, err)
	harness.Must(t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Fatalf("holdfast answered %s", response.Status)
	}
}
