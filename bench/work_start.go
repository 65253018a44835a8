package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

func init() { register("start", 62, startNodes) }

// A stoppedNode is the only member of its cluster. Its log follows a snapshot at index 1.
type stoppedNode struct {
	engine
	dir      string
	commands int
}

const soleID = "sole"

func startNodes(e *env) error {
	n := e.size(1_000_000)
	var contenders []contender
	started := samples{}
	for _, en := range e.engines() {
		node := stoppedNode{engine: en, dir: e.path(), commands: n}
		if err := node.create(e); err != nil {
			return err
		}
		contenders = append(contenders, contender{name: en.name, turn: func(s *sample) error {
			return e.scoped(func() error { return node.replay(e, started.of(en.name), s) })
		}})
	}
	applied, err := e.interleave(e.size(2), contenders)
	if err != nil {
		return err
	}
	t := e.table("A node's start", fmt.Sprintf("The only member of a cluster has %s entries of 256 B past its snapshot, in the page cache. "+
		"lowtide starts through raftnode.Start, and a peer through its Open and raft.NewRaft.", count(n)))
	for _, phase := range []struct {
		label string
		ss    samples
	}{{"Start", started}, {"Start and replay", applied}} {
		median := phase.ss.figures((*sample).median).scaled(1e-3)
		r := t.addTimes(phase.label+", median, ms", median).onPage("%s, ms", phase.label)
		r.speedUp = fmt.Sprintf("A node with %s entries. %s", count(n), phase.label)
		t.beatPeers(phase.label, median, 2, 5)
	}
	return nil
}

func (n stoppedNode) logPath() string { return filepath.Join(n.dir, "raft.db") }

func (n stoppedNode) create(e *env) error {
	l := &raftLog{engine: n.engine, path: n.logPath(), first: 1}
	if err := errors.Join(os.Mkdir(n.dir, 0o700), l.reopen()); err != nil {
		return err
	}
	defer l.shut() //nolint:errcheck // the next Open finds a failure
	snapshots, err := raft.NewFileSnapshotStore(n.dir, 1, io.Discard)
	if err != nil {
		return err
	}
	_, transport := raft.NewInmemTransport(soleID)
	members := raft.Configuration{Servers: []raft.Server{{ID: soleID, Address: soleID}}}
	if err := raft.BootstrapCluster(soleConfig(), l, l, snapshots, transport, members); err != nil {
		return err
	}
	sink, err := snapshots.Create(raft.SnapshotVersionMax, 1, 1, members, 1, transport)
	if err != nil {
		return err
	}
	l.last.Store(1)
	return errors.Join(sink.Close(), e.fill(l, n.commands, smallEntry))
}

// soleConfig has raft's shortest timeouts, so that the election is no part of the time.
func soleConfig() *raft.Config {
	const shortest = 5 * time.Millisecond
	conf := NodeSpec{ID: soleID}.config()
	conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout = shortest, shortest, shortest
	return conf
}

// emptyRestoreFSM takes a snapshot of no state.
type emptyRestoreFSM struct{ tallyFSM }

func (*emptyRestoreFSM) Restore(state io.ReadCloser) error { return state.Close() }

// replay times the node until raft runs, and until it has applied every command.
func (n stoppedNode) replay(e *env, started, applied *sample) error {
	fsm := new(emptyRestoreFSM)
	done, begun := fsm.reaching(uint64(n.commands)), time.Now()
	if err := started.time(func() error { return n.start(e, fsm) }); err != nil {
		return err
	}
	at, err := await(e, "the state machine", done)
	applied.add(at.Sub(begun))
	return err
}

// start runs raft until the scope ends.
func (n stoppedNode) start(e *env, fsm raft.FSM) error {
	_, transport := raft.NewInmemTransport(soleID)
	if n.name == lowtideName {
		node, err := raftnode.Start(n.dir, soleConfig(), fsm, transport, raftnode.Options{})
		if err == nil {
			e.atEnd(node.Close)
		}
		return err
	}
	log, err := n.open(n.logPath())
	if err != nil {
		return err
	}
	e.atEnd(log.Close)
	snapshots, err := raft.NewFileSnapshotStore(n.dir, 1, io.Discard)
	if err != nil {
		return err
	}
	node, err := raft.NewRaft(soleConfig(), fsm, log, log, snapshots, transport)
	if err == nil {
		e.atEnd(func() error { return node.Shutdown().Error() })
	}
	return err
}
