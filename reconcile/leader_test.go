package reconcile

import (
	"errors"
	"testing"

	"holdfast.dev/holdfast/mutate/policy"
)

// Each booking delays every later retry, of all policies.
func TestEnqueuingAFailedTargetBooksNoFurtherRetry(t *testing.T) {
	l, target := newLeader(nil), policy.Ref{Name: "a"}
	defer l.targets.ShutDown()
	defer l.reports.ShutDown()
	defer l.checks.ShutDown()
	l.failures[target] = errors.New("refused")
	l.targets.AddRateLimited(target)
	for range 10 {
		l.Enqueue(target)
	}
	if got := l.targets.NumRequeues(target); got != 1 {
		t.Errorf("%d retries are booked, want 1", got)
	}
}
