package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"holdfast.dev/holdfast/test/fleet"
	"holdfast.dev/holdfast/test/harness"
)

// reviewSection measures the server alone, by replaying reviews that the API server sent.
func reviewSection(b *bench) {
	c := harness.Start(b, harness.Options{})
	c.Admin.ApplyYAML(b, "", gatewayCRD+fleet.CRDs)
	fleet.Create(b, c.Admin, fleet.Release(release, operatorVersion))
	reviews := b.capture(c,
		serviceAccount(2, 0), serviceAccount(100, 0), serviceAccount(2, 4), serviceAccount(1_000, 0), serviceAccount(2, 35),
		serviceAccount(10_000, 0), deployment(), configMap(100), configMap(1_000), createOnly(),
		gateway(250), gateway(2_500), syncCreate(), syncUpdate())
	b.save(reviews)

	stock, patches := startBaseline(b, c, "stock"), map[string][]byte{}
	server := c.NewServer(b, harness.ServeOptions{})
	b.startToReady(server)
	fleet.AwaitMetric(b, server, 1, "holdfast_sync_targets", "state=InSync")
	b.residentMemory(c, server, stock, reviews)

	c.Admin.ApplyYAML(b, "", gatewayPolicy)
	for _, r := range reviews {
		patches[r.id()] = stock.endpoint(b, c, "stock", r.resource).check(b, r)
	}
	floor := startFloor(b, c, patches)
	b.say("## CPU per review\n\nThe server process's CPU time, over HTTPS (HTTP/1.1) from %d callers: the median of %d interleaved turns of %s. "+
		"holdfast runs with its defaults and logs to a file; it holds back repeats of an event. "+
		"Stock and floor restore values only. Stock ÷ floor is the most that any server could reach.", callers, b.rounds, b.turn)
	b.table("Case", "Review", "Floor", "Stock", "holdfast", "Allocated", "Stock ÷ floor", "Stock ÷ holdfast", "Target (goal)", "Result")
	costs := map[string]cost{}
	for _, r := range reviews {
		costs[r.name] = b.compare(r, server, holdfastEndpoint(b, c, server, r),
			stock.endpoint(b, c, "stock", r.resource), floor.endpoint(b, c, "floor", r.id()))
	}
	b.growth(costs)
}

// cost is what one review takes of holdfast.
type cost struct{ size, cpu, allocated float64 }

func (b *bench) compare(r review, server *harness.Server, holdfast, stock, floor *endpoint) cost {
	for _, e := range []*endpoint{holdfast, stock, floor} {
		e.check(b, r)
	}
	allocated := func() float64 { return server.Metrics(b).Sum("go_memstats_alloc_bytes_total") }
	before := allocated()
	if before == 0 {
		b.Errorf("holdfast does not export go_memstats_alloc_bytes_total")
	}
	cpu := b.cpuPerReview(r, holdfast, stock, floor)
	result := cost{float64(len(r.body)), cpu[0], (allocated() - before) / float64(holdfast.served.Load())}

	// A review is held to the target of the nearest of 2 KB, 10 KB and 75 KB.
	target, goal := 10.0, 20.0
	switch {
	case result.size < 6_000:
		target, goal = 3, 4
	case result.size < 42_500:
		target, goal = 5, 8
	}
	ratio := cpu[1] / cpu[0]
	outcome := verdict(ratio >= target)
	if ratio >= goal {
		outcome = "goal met"
	}
	b.row(r.name, kilobytes(len(r.body)), duration(cpu[2]), duration(cpu[1]), duration(cpu[0]), kilobytes(int(result.allocated)),
		times(cpu[1]/cpu[2]), times(ratio), fmt.Sprintf("≥ %.0f× (%.0f×)", target, goal), outcome)
	return result
}

func (b *bench) growth(costs map[string]cost) {
	b.say("## Ten times the object\n\nFrom the table above. Memory is the bytes allocated per review.")
	b.table("From", "To", "Review", "CPU", "Target", "Result", "Memory", "Target", "Result")
	for _, pair := range [][2]scenario{
		{serviceAccount(100, 0), serviceAccount(1_000, 0)}, {serviceAccount(1_000, 0), serviceAccount(10_000, 0)},
		{configMap(100), configMap(1_000)}, {gateway(250), gateway(2_500)},
	} {
		if large, measured := costs[pair[1].name]; measured {
			small := costs[pair[0].name]
			b.row(pair[0].name, pair[1].name, times(large.size/small.size), atMost(large.cpu/small.cpu, 11), atMost(large.allocated/small.allocated, 11))
		}
	}
}

// startToReady leaves the server running.
func (b *bench) startToReady(server *harness.Server) {
	var starts []float64
	for range 1 + b.repeats {
		server.Stop()
		start := time.Now()
		server.Launch(b)
		harness.Must(b, poll(func() bool { return server.Ready() == nil }))
		starts = append(starts, time.Since(start).Seconds())
	}
	b.say("## Start to ready\n\nFrom the launch to the first 200 from /readyz, on a small cluster.")
	b.table("Start", "Time", "Target", "Result")
	b.row("The first, which installs the CRDs", duration(starts[0]), "< 1 s", verdict(starts[0] < 1))
	later := median(starts[1:])
	b.row(fmt.Sprintf("Later ones, median of %d", b.repeats), duration(later), "< 1 s", verdict(later < 1))
}

// poll does not back off, which would add to the time measured.
func poll(done func() bool) error {
	return wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, harness.Patience, true,
		func(context.Context) (bool, error) { return done(), nil })
}

// residentMemory must come before any policy is added. A peak never falls, so the largest reviews go last.
func (b *bench) residentMemory(c *harness.Cluster, server *harness.Server, stock baseline, reviews []review) {
	b.say("## Resident memory under load\n\nThe peak since the start (VmHWM), with the built-in policies only, after a turn of each review.")
	b.table("Reviews", "Stock", "holdfast", "Of that, its mapped binary", "Target", "Result")
	for _, band := range []struct {
		name  string
		large bool
		limit uint64
	}{{"Up to 100 KB", false, 55}, {"Up to 2 MB", true, 160}} {
		for _, r := range reviews {
			if r.resource == "gateways" || (r.size > 100) != band.large {
				continue
			}
			for _, e := range []*endpoint{holdfastEndpoint(b, c, server, r), stock.endpoint(b, c, "stock", r.resource)} {
				e.check(b, r)
				b.replay(e, r)
			}
		}
		own := server.Status(b)
		b.row(band.name, mebibytes(float64(stock.Status(b).VmHWM)), mebibytes(float64(own.VmHWM)), mebibytes(float64(own.RssFile)),
			fmt.Sprintf("≤ %d MiB", band.limit), verdict(own.VmHWM <= band.limit*mebibyte))
	}
}
