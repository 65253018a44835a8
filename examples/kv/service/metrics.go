package service

import (
	"net/http"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/go-metrics/compat/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// installMetrics sends the process's go-metrics, where both raft and lowtide
// report, to Prometheus. It returns the handler to scrape.
//
// The compat package picks the same library as raft v1.7.3 does. With a later
// raft, drop "/compat" from both imports.
func installMetrics() (http.Handler, error) {
	// With no expiry, a counter of rare events does not vanish between them.
	sink, err := prometheus.NewPrometheusSinkFrom(prometheus.PrometheusOpts{})
	if err != nil {
		return nil, err
	}
	cfg := metrics.DefaultConfig("")
	cfg.EnableHostname = false       // it would become part of each gauge's name
	cfg.EnableRuntimeMetrics = false // Prometheus has its own
	if _, err := metrics.NewGlobal(cfg, sink); err != nil {
		return nil, err
	}
	return promhttp.Handler(), nil
}
