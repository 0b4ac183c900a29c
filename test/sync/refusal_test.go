package sync_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/test/harness"
)

// answerUpdates registers a webhook that answers every update of a Gadget in the scene so, until it is deleted.
func (s scene) answerUpdates(answer admissionv1.AdmissionResponse) client.Object {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = answer.DeepCopy()
			review.Response.UID = review.Request.UID
			review.Request = nil
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	s.Cleanup(server.Close)
	bundle, err := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	harness.Must(s, err)
	configuration := s.apply(fmt.Sprintf(`{apiVersion: %s, kind: MutatingWebhookConfiguration, metadata: {name: %s},
  webhooks: [{name: refuse.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %s},
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}},
    rules: [{operations: [UPDATE], apiGroups: [example.com], apiVersions: [v1], resources: [gadgets]}]}]}`, registrationv1.SchemeGroupVersion, s.ns, server.URL, bundle))[0]
	cluster.AwaitWebhooks(s)
	return configuration
}

// Webhooks pass on the errors of their own reads, whose codes otherwise mean that holdfast's cache is behind.
func TestARefusedWriteIsRetried(t *testing.T) {
	serve(t, harness.ServeOptions{})
	widgets := schema.GroupResource{Group: "example.com", Resource: "widgets"}
	for _, refusal := range []*apierrors.StatusError{apierrors.NewNotFound(widgets, "a"), apierrors.NewConflict(widgets, "a", nil)} {
		run(t, string(refusal.Status().Reason), func(s scene) {
			policy := s.policy("p", widgetsToGadgets+carryTeam)
			source, target := s.pair("a", "red")
			s.await(target, labels{"team": "red"})

			webhook := s.answerUpdates(admissionv1.AdmissionResponse{Result: &refusal.ErrStatus})
			s.label(source, "team", "blue")
			s.counted(policy, counts{Waiting: 1}, "the write failed", fmt.Sprint(refusal.Status().Code))
			harness.Must(s, admin.Delete(s.Context(), webhook))
			s.await(target, labels{"team": "blue"})
		})
	}
}

// Taken for a success, the write of the record would be repeated with no backoff.
func TestAStrippedRecordIsAFailedWrite(t *testing.T) {
	serve(t, harness.ServeOptions{})
	s := newScene(t)
	source, target := s.pair("a", "red")
	s.answerUpdates(admissionv1.AdmissionResponse{
		Allowed:   true,
		PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch:     []byte(`[{"op": "add", "path": "/metadata/annotations", "value": {}}]`),
	})
	policy := s.policy("p", widgetsToGadgets+"labels: [{key: team, prune: true}]")
	s.await(target, labels{"team": "red"})
	s.counted(policy, counts{Waiting: 1}, "undoes the write")
	s.label(source, "team", "blue")
	s.await(target, labels{"team": "blue"})
}

const banWidgets = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: ban}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [mutatingwebhookconfigurations]}
  validations:
  - expression: "!('probe' in object.metadata.annotations)"
  - expression: "!has(object.webhooks) || !object.webhooks.exists(w, w.rules.exists(r, 'widgets' in r.resources))"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: ban}
spec: {policyName: ban, validationActions: [Deny]}`

func TestARefusedSpecMovesNothing(t *testing.T) {
	serve(t, harness.ServeOptions{})
	s := newScene(t)
	policy, source, target := s.synced(carryTeam)
	s.patch(source, `{"spec": {"ref": {"apiGroup": "example.com", "kind": "Gadget", "name": "a"}}}`)
	s.apply(banWidgets)
	harness.Eventually(t, func() error {
		configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: api.Name}}
		probe := client.RawPatch(types.MergePatchType, []byte(metadata("annotations", "probe", `""`)))
		if err := admin.Patch(t.Context(), configuration, probe, client.DryRunAll); !apierrors.IsInvalid(err) {
			return errors.Join(errors.New("the ban is not in force"), err)
		}
		return nil
	})
	s.patch(policy, `{"spec": {"labels": [{"key": "team", "value": "'refused'"}],
		"targets": [{"group": "example.com", "kind": "Gadget"}, {"group": "example.com", "kind": "Widget"}]}}`)
	s.ready(policy, api.ReasonInvalid, "the last valid version stays in force")
	s.untouched(target)
	s.label(source, "team", "blue")
	s.await(target, labels{"team": "blue"})
}
