//go:build linux

package main

import (
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"holdfast.dev/holdfast/test/harness"
)

// A section fails on a wrong answer, a needless call or a needless write. No figure is judged.
// The policies section is left out: it takes two more control planes, and checks no answer that these do not.
func TestQuickMode(t *testing.T) {
	printed, err := exec.Command(harness.Tool(t, "kube-apiserver"), "--version").Output()
	harness.Must(t, err)
	if version.MustParse(strings.Fields(string(printed))[1]).LessThan(version.MajorMinor(1, 34)) {
		t.Skip("the baselines need Kubernetes 1.34")
	}
	for _, name := range []string{"apiserver", "review", "reconciler", "cli", "audit"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sections[name](&bench{T: t, effort: quick, out: t.Output()})
		})
	}
}
