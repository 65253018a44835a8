// Command production is the set-up that docs/setup.md recommends, with a state machine that
// stands in for yours.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/go-metrics/compat/prometheus"
	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftnode"
)

var (
	id          = flag.String("id", "", "this node's ID")
	address     = flag.String("address", "", "host:port at which other nodes reach it")
	metricsAddr = flag.String("metrics", "127.0.0.1:9000", "host:port for Prometheus")
	keyFile     = flag.String("key", "key", "file with 32 random bytes")
	bootstrap   = flag.String("bootstrap", "", "peers file of a new cluster")
)

func main() {
	flag.Parse()
	if err := run(&raft.MockFSM{}); err != nil { // pass your own state machine
		log.Fatal(err)
	}
}

func run(fsm raft.FSM) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if err := serveMetrics(); err != nil {
		return err
	}
	key, err := os.ReadFile(*keyFile)
	if err != nil {
		return err
	}
	keys, err := lowtide.StaticKeys(key)
	if err != nil {
		return err
	}
	transport, err := raft.NewTCPTransport(*address, nil, 3, 10*time.Second, os.Stderr)
	if err != nil {
		return err
	}
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(*id)

	node, err := raftnode.Start("data", config, fsm, transport, raftnode.Options{
		Keys: keys,
		Store: lowtide.Options{
			OnFailure:      func(error) { stop() },
			VerifyInterval: 24 * time.Hour,
			Retention: lowtide.Retention{
				KeepForSnapshots: true,
				KeepForFollowers: 10 * time.Minute,
				MaxBytes:         8 << 30,
			},
		},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Store.Err(), node.Close()) }()

	if *bootstrap != "" {
		members, err := raft.ReadConfigJSON(*bootstrap)
		if err != nil {
			return err
		}
		if err := node.BootstrapCluster(members).Error(); err != nil {
			return err
		}
	}
	<-ctx.Done() // meanwhile, serve your clients with node.Apply
	return nil
}

func serveMetrics() error {
	sink, err := prometheus.NewPrometheusSinkFrom(prometheus.PrometheusOpts{})
	if err != nil {
		return err
	}
	config := metrics.DefaultConfig("") // the alert rules expect no prefix
	config.EnableHostname = false
	if _, err := metrics.NewGlobal(config, sink); err != nil {
		return err
	}
	go func() { log.Fatal(http.ListenAndServe(*metricsAddr, promhttp.Handler())) }()
	return nil
}
