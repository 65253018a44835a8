// Package metrics reports to the go-metrics sink that the program's raft reports to.
//
// There are two libraries, armon/go-metrics and its successor hashicorp/go-metrics,
// each with a global sink of its own. Raft v1.7.3 picks one through the successor's
// compat package. We cannot do the same, because hashicorp/go-metrics v0.7.0, which
// later rafts need, no longer has that package. So this package links both libraries
// and works out which one raft uses. No other part of the store imports either.
package metrics

import (
	"time"

	armon "github.com/armon/go-metrics"
	hashicorp "github.com/hashicorp/go-metrics"
)

// Reporter names the metrics of one store. It is a small value, safe for concurrent use.
type Reporter struct {
	prefix string
	store  string
	by     string
}

// New returns a Reporter whose metrics are named raft.<prefix>.<name>. Unless store
// is empty, they carry it as the label "store".
func New(prefix, store string) Reporter { return Reporter{prefix: prefix, store: store} }

// By returns a Reporter whose metrics also carry the label "by".
func (r Reporter) By(cause string) Reporter {
	r.by = cause
	return r
}

// Since samples the time that has passed since start.
func (r Reporter) Since(name string, start time.Time) {
	if inUse.armon {
		armon.MeasureSinceWithLabels(r.key(name), start, labels[armon.Label](r))
	}
	if inUse.hashicorp {
		hashicorp.MeasureSinceWithLabels(r.key(name), start, labels[hashicorp.Label](r))
	}
}

// Sample adds a value to a distribution.
func (r Reporter) Sample(name string, value float32) {
	r.report(name, value, armon.AddSampleWithLabels, hashicorp.AddSampleWithLabels)
}

// Gauge sets a figure's current value.
func (r Reporter) Gauge(name string, value float32) {
	r.report(name, value, armon.SetGaugeWithLabels, hashicorp.SetGaugeWithLabels)
}

// Count adds to a counter.
func (r Reporter) Count(name string, increase float32) {
	r.report(name, increase, armon.IncrCounterWithLabels, hashicorp.IncrCounterWithLabels)
}

func (r Reporter) report(name string, value float32,
	toArmon func([]string, float32, []armon.Label), toHashicorp func([]string, float32, []hashicorp.Label),
) {
	if inUse.armon {
		toArmon(r.key(name), value, labels[armon.Label](r))
	}
	if inUse.hashicorp {
		toHashicorp(r.key(name), value, labels[hashicorp.Label](r))
	}
}

// key and labels return new slices, because sinks may keep or change them.
func (r Reporter) key(name string) []string { return []string{"raft", r.prefix, name} }

func labels[Label armon.Label | hashicorp.Label](r Reporter) (all []Label) {
	if r.store != "" {
		all = append(all, Label{Name: "store", Value: r.store})
	}
	if r.by != "" {
		all = append(all, Label{Name: "by", Value: r.by})
	}
	return all
}
