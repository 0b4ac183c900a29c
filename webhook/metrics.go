package webhook

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/mutate"
)

// maxKeptSeries bounds holdfast_fields_kept_total. Further label sets are counted as "other".
const maxKeptSeries = 1000

// reviewResult is a label of holdfast_reviews_total.
type reviewResult string

const (
	unchanged reviewResult = "unchanged"
	patched   reviewResult = "patched"
	warned    reviewResult = "warned"
	refused   reviewResult = "refused"
	failed    reviewResult = "error"
)

type metrics struct {
	reviews, fieldsKept *prometheus.CounterVec
	durations           *prometheus.HistogramVec

	mu         sync.Mutex
	keptSeries map[keptLabels]prometheus.Counter
}

type keptLabels struct{ policy, kind, field, client, action string }

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		reviews: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_reviews_total",
			Help: "Reviews, by path and result.",
		}, []string{"path", "result"}),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "holdfast_review_duration_seconds",
			Help:    "Time to read and answer a review.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 3, 11),
		}, []string{"path"}),
		fieldsKept: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_fields_kept_total",
			Help: "Fields that a client's write would have lost, by the policy's path.",
		}, []string{"policy", "kind", "field", "client", "action"}),
		keptSeries: map[keptLabels]prometheus.Counter{},
	}
	for _, path := range []string{preservePath, syncPath} { // a series must be at 0 for its first rise to show
		m.durations.WithLabelValues(path)
		for _, result := range []reviewResult{unchanged, patched, warned, refused, failed} {
			m.reviews.WithLabelValues(path, string(result))
		}
	}
	return m
}

func (m *metrics) countReview(path string, result reviewResult, took time.Duration) {
	m.reviews.WithLabelValues(path, string(result)).Inc()
	m.durations.WithLabelValues(path).Observe(took.Seconds())
}

func (m *metrics) countKept(o *mutate.Outcome, kind, client string) {
	action := api.Restore
	if o.Verdict == mutate.WouldKeep {
		action = api.Warn
	}
	labels := keptLabels{policy: o.Policy, kind: kind, field: o.Rule, client: client, action: string(action)}
	m.mu.Lock()
	defer m.mu.Unlock()
	counter := m.keptSeries[labels]
	if counter == nil {
		counter = m.addKeptSeries(labels)
	}
	counter.Add(float64(o.Count))
}

func (m *metrics) addKeptSeries(l keptLabels) prometheus.Counter {
	if len(m.keptSeries) >= maxKeptSeries {
		l = keptLabels{policy: "other", kind: "other", field: "other", client: "other", action: l.action}
	}
	// A series lives for ever. A Request's strings share one allocation, which a forged review can make huge.
	l.kind = strings.Clone(clip(l.kind))
	l.client = strings.Clone(clip(l.client))
	m.keptSeries[l] = m.fieldsKept.WithLabelValues(l.policy, l.kind, l.field, l.client, l.action)
	return m.keptSeries[l]
}
