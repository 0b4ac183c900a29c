package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Policy is a *PreservePolicy or a *SyncPolicy.
// +kubebuilder:object:generate=false
type Policy interface {
	metav1.Object
	runtime.Object
	// PolicyKind is "PreservePolicy" or "SyncPolicy".
	PolicyKind() string
	// PolicyStatus is the part of the status that both kinds share.
	PolicyStatus() *Status
}

// Resource names a kind, in all of its versions.
type Resource struct {
	// Group is the API group. Leave it out for the core group.
	// In a PreservePolicy, "*" with the kind "*" is every group.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^(\*|[a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$`
	// +optional
	Group string `json:"group,omitempty"`
	// Kind is the kind as a manifest spells it, such as ConfigMap.
	// In a PreservePolicy, and in a SyncPolicy's targets, "*" is every kind of the group.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^(\*|[A-Z][-A-Za-z0-9]*)$`
	Kind string `json:"kind"`
}

// GroupKind converts the resource to apimachinery's type.
func (r Resource) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: r.Group, Kind: r.Kind}
}

// Action says whether a policy changes writes or only reports on them.
// +kubebuilder:validation:Enum=Restore;Warn
type Action string

// The actions.
const (
	Restore Action = "Restore"
	Warn    Action = "Warn"
)

// Scope is what both kinds of policy use to choose objects, and how they act on them.
type Scope struct {
	// NamespaceSelector limits the policy to objects in namespaces with these labels.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// ObjectSelector limits the policy to objects with these labels. A PreservePolicy applies if the
	// stored object or the write has them; a SyncPolicy tests its sources.
	// +optional
	ObjectSelector *metav1.LabelSelector `json:"objectSelector,omitempty"`
	// Action is Restore, which changes objects, or Warn, which only says what Restore would do.
	// +kubebuilder:default=Restore
	// +optional
	Action Action `json:"action,omitempty"`
}

// The types of a policy's conditions.
const (
	ConditionReady = "Ready"
	// ConditionRefused is there while the API server refuses the webhook entries of the generation that it names.
	ConditionRefused = "Refused"
)

// The reasons of the Ready condition.
const (
	ReasonActive    = "Active"
	ReasonWaiting   = "Waiting"
	ReasonInvalid   = "Invalid"
	ReasonForbidden = "Forbidden"
)

// Status says whether a policy is in force.
type Status struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions holds Ready, whose reason is Active, Waiting (the message says for what), Invalid,
	// or Forbidden (holdfast lacks RBAC; the message has the rule to add). It also holds Refused
	// while the API server will not register the spec.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// LastValidSpec is the newest spec that was registered. It stays in force, across restarts too,
	// while the spec is invalid.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	LastValidSpec *runtime.RawExtension `json:"lastValidSpec,omitempty"`
}
