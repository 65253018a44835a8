package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftnode"
	"github.com/lowtide/lowtide/snapstore"
)

// layout is where a program keeps its files, within its data directory.
type layout struct {
	log, stable string
	snapshots   string // what the snapshot store is given
}

var (
	oneStore = layout{log: "raft.db"}
	layouts  = map[string]layout{
		"one store":   oneStore,
		"two stores":  {log: "logs.dat", stable: "stable.dat"},
		"other names": {log: "bolt", snapshots: "snapshot"},
	}
)

// layoutFile, beside a node's data directory, has the name of its layout.
const layoutFile = "layout"

// adapt changes a runbook's commands as the page tells the operator of such a program to.
func (l layout) adapt(script string) string {
	node := filepath.Join("data", l.log)
	if l.stable != "" {
		node += " --stable " + filepath.Join("data", l.stable)
	}
	return strings.NewReplacer(
		"data/raft.db --snapshots data", node+" --snapshots "+filepath.Join("data", l.snapshots),
		"data/raft.db", filepath.Join("data", l.log),
	).Replace(script)
}

// startInLayout stands in for raftnode.Start. In any layout but raftnode's own it starts raft
// by the separate calls.
func startInLayout(dir string, config *raft.Config, fsm raft.FSM, transport raft.Transport,
	opts raftnode.Options) (*raftnode.Node, error) {
	name, _ := os.ReadFile(filepath.Join(dir, "..", layoutFile)) // most tests have none
	l, found := layouts[string(name)]
	if !found || l == oneStore {
		return raftnode.Start(dir, config, fsm, transport, opts)
	}
	snapshots, err := snapstore.Open(filepath.Join(dir, l.snapshots), opts.Snapshots)
	if err != nil {
		return nil, err
	}
	opts.Store.Retention.Snapshots = snapshots
	logs, err := lowtide.Open(filepath.Join(dir, l.log), opts.Store)
	stable := logs
	if err == nil && l.stable != "" {
		stable, err = lowtide.Open(filepath.Join(dir, l.stable), lowtide.Options{})
	}
	if err != nil {
		return nil, err
	}
	r, err := raft.NewRaft(config, fsm, logs, stable, snapshots, logs.Transport(transport, opts.Transport))
	if err != nil {
		return nil, err
	}
	return &raftnode.Node{Raft: r, Store: logs, Snapshots: snapshots}, logs.AttachRaft(r)
}
