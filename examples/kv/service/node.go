// Package service is one node of a replicated key-value service. Start reading
// at run, which starts raft on lowtide.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

const (
	pooledConnections = 3
	networkTimeout    = 10 * time.Second
	enqueueTimeout    = 5 * time.Second
	drainTimeout      = 5 * time.Second
)

// StartRaft is a variable so that the runbooks can be tested on other layouts of the files.
var StartRaft = raftnode.Start

type node struct {
	id     raft.ServerID
	url    string // where clients reach this node
	raft   *raftnode.Node
	fsm    *fsm
	logger hclog.Logger
}

// run serves until ctx ends or the store fails. It prints one line to out once
// the node is a member of a cluster and answers requests.
func run(ctx context.Context, cfg config, out io.Writer) (err error) {
	logger := hclog.New(&hclog.LoggerOptions{Name: cfg.id, Level: hclog.LevelFromString(cfg.logLevel)})
	metricsHandler, err := installMetrics()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.httpAddr)
	if err != nil {
		return err
	}
	defer listener.Close()
	keys, err := cfg.keys()
	if err != nil {
		return err
	}
	transport, err := newTransport(cfg, logger.Named("transport"))
	if err != nil {
		return err
	}

	// After a failed write or flush the node stops until it is started again. The
	// process exits with the error, and its supervisor restarts it.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cfg.store.OnFailure = func(error) { stop() }

	n := &node{
		id:     raft.ServerID(cfg.id),
		url:    cmp.Or(cfg.advertiseURL, "http://"+listener.Addr().String()),
		fsm:    newFSM(),
		logger: logger,
	}
	opts := raftnode.Options{Keys: keys, Store: cfg.store}
	n.raft, err = StartRaft(cfg.dir, cfg.raftConfig(logger.Named("raft")), n.fsm, transport, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.raft.Store.Err(), n.raft.Close()) }()
	defer n.handOver()

	isMember := n.raft.CurrentTerm() > 0 || n.raft.LastIndex() > 0
	if !isMember {
		if err := n.enterCluster(ctx, cfg, transport.LocalAddr()); err != nil {
			return err
		}
	}

	go n.announceLeadership(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()

	fmt.Fprintf(out, "serving %s with raft at %s\n", n.url, transport.LocalAddr())
	return serveHTTP(ctx, listener, n.routes(metricsHandler))
}

func newTransport(cfg config, logger hclog.Logger) (*raft.NetworkTransport, error) {
	var advertise net.Addr
	if cfg.advertiseRaft != "" {
		addr, err := net.ResolveTCPAddr("tcp", cfg.advertiseRaft)
		if err != nil {
			return nil, fmt.Errorf("--advertise-raft: %w", err)
		}
		advertise = addr
	}
	return raft.NewTCPTransportWithLogger(cfg.raftAddr, advertise, pooledConnections, networkTimeout, logger)
}

// serveHTTP serves until ctx ends, and then lets the requests in flight finish.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    networkTimeout,
		WriteTimeout:   time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if err := server.Shutdown(drain); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil // Close cuts the stragglers off
}

// handOver gives the leadership away, which spares the cluster the wait for an
// election timeout.
func (n *node) handOver() {
	if n.raft.State() != raft.Leader {
		return
	}
	if err := n.raft.LeadershipTransfer().Error(); err != nil {
		n.logger.Info("stopping without a successor", "reason", err)
	}
}

// apply replicates c, and returns once this node's FSM has applied it.
func (n *node) apply(c command) error {
	future := n.raft.Apply(c.encode(), enqueueTimeout)
	if err := future.Error(); err != nil {
		return err
	}
	err, _ := future.Response().(error)
	return err
}
