package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"

	"holdfast.dev/holdfast/test/harness"
)

func cliSection(b *bench) {
	b.say("## The command line")
	b.previewTable()
	b.testTable()
}

// previewTable measures an offline preview, of copies of objects that a real API server stored.
func (b *bench) previewTable() {
	var manifests, stored []*unstructured.Unstructured
	b.scoped(func(b *bench) {
		c := harness.Start(b, harness.Options{})
		for _, s := range []scenario{serviceAccount(2, 0), configMap(1), deployment()} {
			manifest := s.install(b, c, nil)
			manifests, stored = append(manifests, manifest), append(stored, c.Admin.Read(b, manifest))
		}
	})
	b.say("`holdfast preview -f FILE --stored FILE`, on YAML, in which each manifest loses something. "+
		"The stored objects have their managedFields. The median of %d runs.", b.repeats)
	b.table("Kinds, in equal parts", "Manifests", "Both files", "Time", "Peak memory", "Target", "Result")
	for i, kinds := range []string{"ServiceAccount", "ServiceAccount, ConfigMap", "ServiceAccount, ConfigMap, Deployment"} {
		for _, n := range b.manifests {
			b.previewRow(kinds, manifests[:i+1], stored[:i+1], n, asDocuments)
		}
	}
	b.previewRow("The same, each file one List", manifests, stored, slices.Max(b.manifests), asList)
}

func (b *bench) previewRow(kinds string, manifests, stored []*unstructured.Unstructured, n int, join joiner) {
	dir, size := harness.TempDir(b), 0
	for name, objects := range map[string][]*unstructured.Unstructured{"manifests.yaml": manifests, "stored.yaml": stored} {
		documents := join(copies(b, objects, n))
		harness.Must(b, os.WriteFile(filepath.Join(dir, name), documents, 0o600))
		size += len(documents)
	}
	report, took, peak := b.runCLI(dir, "preview", "-f", "manifests.yaml", "--stored", "stored.yaml")
	// The report has a part for each manifest, which starts with the object's name.
	parts := bytes.Split(report, []byte(" team-"))[1:]
	if len(parts) != n || slices.ContainsFunc(parts, func(part []byte) bool { return !bytes.Contains(part, []byte("= kept")) }) {
		b.Fatalf("preview did not report a kept field for each of %d manifests:\n%.2000s", n, report)
	}
	target, result := "", ""
	if isMixed := len(manifests) > 2; isMixed && n == slices.Max(b.manifests) {
		target = "≤ 2 s, 400 MiB"
		result = verdict(took <= 2 && peak <= 400*mebibyte)
	}
	b.row(kinds, fmt.Sprint(n), kilobytes(size), duration(took), mebibytes(peak), target, result)
}

type joiner func(documents [][]byte) []byte

func asDocuments(documents [][]byte) []byte { return bytes.Join(documents, []byte("---\n")) }

// asList is as kubectl get -o yaml prints them.
func asList(documents [][]byte) []byte {
	list := []byte("apiVersion: v1\nitems:\n")
	for _, document := range documents {
		indented := bytes.ReplaceAll(bytes.TrimSpace(document), []byte("\n"), []byte("\n  "))
		list = fmt.Appendf(list, "- %s\n", indented)
	}
	return append(list, "kind: List\n"...)
}

// copies returns n YAML documents, taking the objects in turn, each in a namespace of its own.
func copies(t harness.T, objects []*unstructured.Unstructured, n int) (documents [][]byte) {
	for i := range n {
		object := objects[i%len(objects)]
		object.SetNamespace(fmt.Sprintf("team-%d", i))
		if object.GetUID() != "" {
			object.SetUID(uuid.NewUUID())
		}
		document, err := yaml.Marshal(object.Object)
		harness.Must(t, err)
		documents = append(documents, document)
	}
	return documents
}

const (
	teamPolicy = `{apiVersion: holdfast.dev/v1alpha1, kind: PreservePolicy, metadata: {name: team},
  spec: {resources: [{kind: ConfigMap}], fields: [{path: metadata.labels.team, when: Reset}]}}`
	// teamScenario takes its number, and its policies. Without teamPolicy it fails.
	teamScenario = `apiVersion: holdfast.dev/v1alpha1
kind: Scenario
name: "%d"
policies: [%s]
steps:
- as: system:serviceaccount:shop:operator
  write: create
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: app-%[1]d, labels: {app: web, old: x}}}
- {as: alice, write: patch, object: {metadata: {labels: {team: payments}}}}
- as: system:serviceaccount:shop:operator
  write: read-modify-write
  object: {metadata: {labels: {app: web}}}
  kept: [metadata.labels.team]
  gone: [metadata.labels.old]
`
)

func (b *bench) testTable() {
	b.say("`holdfast test FILE`, on scenarios of three writes and one policy. Every fifth lacks the policy, and must fail. "+
		"The median of %d runs.", b.repeats)
	b.table("Scenarios", "Time", "Peak memory")
	for _, n := range b.manifests {
		b.testRow(n)
	}
}

func (b *bench) testRow(n int) {
	type result struct {
		Name   string
		Passed bool
	}
	var scenarios [][]byte
	var got, want []result
	for i := range n {
		policies := "policy.yaml"
		if i%5 == 0 {
			policies = ""
		}
		scenarios = append(scenarios, fmt.Appendf(nil, teamScenario, i, policies))
		want = append(want, result{Name: fmt.Sprint(i), Passed: policies != ""})
	}
	dir := harness.TempDir(b)
	harness.Must(b, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(teamPolicy), 0o600))
	harness.Must(b, os.WriteFile(filepath.Join(dir, "scenarios.yaml"), asDocuments(scenarios), 0o600))
	report, took, peak := b.runCLI(dir, "test", "scenarios.yaml", "-o", "json")
	harness.Must(b, json.Unmarshal(report, &got))
	if !slices.Equal(got, want) {
		b.Fatalf("test did not pass just the scenarios with the policy, of %d:\n%.2000s", n, report)
	}
	b.row(fmt.Sprint(n), duration(took), mebibytes(peak))
}

// runCLI returns holdfast's output, and the median seconds and bytes of a run. Each must exit with 1, which says
// that something differs, and print the same.
func (b *bench) runCLI(dir string, args ...string) (output []byte, took, peak float64) {
	var times, peaks []float64
	for range b.repeats {
		var stdout, stderr bytes.Buffer
		cmd := exec.Command(harness.Binary(b), args...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
		// Linux starts a child's peak at its parent's, so that is brought down first.
		debug.FreeOSMemory()
		harness.Must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
		start := time.Now()
		err := cmd.Run()
		times = append(times, time.Since(start).Seconds())
		if cmd.ProcessState.ExitCode() != 1 {
			b.Fatalf("%s: want exit code 1, got %v\n%.2000s", cmd, err, &stderr)
		}
		if output != nil && !bytes.Equal(output, stdout.Bytes()) {
			b.Fatalf("%s: two runs print different reports", cmd)
		}
		output = stdout.Bytes()
		peaks = append(peaks, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024)
	}
	return output, median(times), median(peaks)
}
