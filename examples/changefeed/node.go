package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

// node is a raft cluster of one, with a feed.
type node struct {
	*raftnode.Node
	feed *feed
}

// startNode returns once the node leads and has applied its log.
func startNode(dir string, c consumer) (*node, error) {
	cfg := raft.DefaultConfig()
	cfg.LocalID, cfg.LogOutput = "only", io.Discard
	cfg.TrailingLogs = 1 // the least that holds work with
	const timeout = 20 * time.Millisecond
	cfg.HeartbeatTimeout, cfg.ElectionTimeout, cfg.LeaderLeaseTimeout = timeout, timeout, timeout
	addr, transport := raft.NewInmemTransport("only")
	state := &fsm{data: map[string]string{}}
	r, err := raftnode.Start(dir, cfg, state, transport, raftnode.Options{})
	if err != nil {
		return nil, err
	}

	n := &node{r, &feed{name: "feed", node: r, consumer: c}}
	if err := n.lead(raft.Server{ID: cfg.LocalID, Address: addr}); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *node) lead(self raft.Server) error {
	err := n.BootstrapCluster(raft.Configuration{Servers: []raft.Server{self}}).Error()
	if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}
	select {
	case <-n.LeaderCh():
		return n.Barrier(0).Error()
	case <-time.After(time.Minute):
		return errors.New("the node did not elect itself")
	}
}

func (n *node) set(key, value string) error {
	data, err := json.Marshal(change{key, value})
	if err != nil {
		return err
	}
	return n.Apply(data, 0).Error()
}

// restore replaces the FSM's data, which wipes the log.
func (n *node) restore(data string) error {
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Size: int64(len(data))}
	return n.Restore(meta, strings.NewReader(data), 0)
}

// catchUp runs the feed until it has sent all that is committed. A real program
// leaves it running.
func (n *node) catchUp() error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if next, held := n.feed.position(); held && next > n.CommitIndex() {
				stop()
			}
		}
	}()
	if err := n.feed.follow(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
