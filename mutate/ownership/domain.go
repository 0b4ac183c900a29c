package ownership

import (
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"holdfast.dev/holdfast/internal/restore"
)

// A key in a program's own domain is a message to it, which it removes once it has acted:
//
//	argocd.argoproj.io/refresh   on an Application, whose API group is argoproj.io
//	strimzi.io/force-renew       removed by strimzi-cluster-operator

// shortestWord keeps a domain such as k6.io from matching by chance.
const shortestWord = 3

// IsInOwnDomain reports whether a label, annotation or finalizer is in the writer's own domain.
func (w *Writer) IsInOwnDomain(field *restore.Field) bool {
	in := field.Parent
	if in.Parent == nil || in.Parent.Name != "metadata" {
		return false
	}
	key := field.Name
	if in.Name == "finalizers" {
		key = field.Stored.Text()
	}
	prefix, _, prefixed := strings.Cut(key, "/")
	if !prefixed && in.Name != "finalizers" {
		return in.Name == "annotations"
	}
	domain := registrable(prefix)
	if domain == "" || domain == "kubernetes.io" || domain == "k8s.io" {
		return false
	}
	if domain == registrable(w.Group) {
		return true
	}
	for _, owner := range w.Tree.Root.Stored.Get("metadata", "ownerReferences").Entries() {
		if group, _, _ := strings.Cut(owner.Get("apiVersion").Text(), "/"); domain == registrable(group) {
			return true
		}
	}
	word, _, _ := strings.Cut(domain, ".")
	// Not the namespace: every operator in openshift-* would own all of openshift.io.
	_, account := SplitAccount(w.User)
	hasWord := func(name string) bool { return strings.Contains(strings.ToLower(name), word) }
	return len(word) >= shortestWord && (hasWord(account) || slices.ContainsFunc(w.names, hasWord))
}

// registrable returns example.com for a.b.example.com, or "" for what is no such domain.
func registrable(host string) string {
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host)
	return domain
}
