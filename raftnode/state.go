package raftnode

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
)

// lowtide.Open has judged the term, the log and the snapshots together. Start knows two things
// that it cannot: that there is no other stable store, and which snapshot raft restores.

// checkStores refuses a store that another log beside it may outrank, and one whose term is behind
// its log or its snapshots. Such a node has lost its stable store, and could vote twice in one term.
func (n *Node) checkStores(files offline.Files) error {
	term, _ := n.Store.GetUint64([]byte(format.TermKey)) // zero if there is none
	stats := n.Store.Stats()
	history, _ := n.Store.ConfigurationHistory() // which outlives a wipe of the log
	hadEntries := stats.LastIndex > 0 || stats.RequestedMark > 0 || len(history) > 0
	if term == 0 || !hadEntries {
		if err := files.CheckNoOtherLog(); err != nil {
			return err
		}
	}
	var last raft.Log
	if stats.LastIndex > 0 {
		if err := n.Store.GetLog(stats.LastIndex, &last); err != nil {
			return err
		}
	}
	listed, err := n.Snapshots.List()
	if err != nil {
		return err
	}
	node := logstate.Node{Term: term, TermAt: func(uint64) (uint64, bool) { return last.Term, true }}
	for _, snapshot := range listed {
		node.Snapshots = append(node.Snapshots, logstate.SnapshotOf(snapshot))
	}
	refusal := node.CheckTerm()
	if refusal == nil {
		return nil
	}
	return fmt.Errorf("%s: %w. "+
		`If its term is in a separate stable store, merge them: "lowtide migrate %s --stable STORE". If not: %s`,
		files.Path, refusal, errs.ShellWord(files.Path), errs.Rejoin)
}

// guardedSnapshots are the snapshots as raft sees them. When the state machine cannot restore
// one at the start, raft tries the next. It must not, unless the log leads on from there.
type guardedSnapshots struct {
	raft.SnapshotStore
	store   *lowtide.Store
	started atomic.Bool
	refusal error // of the first snapshot that raft was denied
}

func (g *guardedSnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if g.started.Load() {
		return g.SnapshotStore.Open(id)
	}
	err := ondisk.Of(g.store).CheckStartFrom(g.SnapshotStore, id)
	if err == nil {
		return g.SnapshotStore.Open(id)
	}
	if g.refusal == nil && errors.Is(err, errs.ErrCannotStart) {
		g.refusal = fmt.Errorf("the newest snapshot did not restore, and raft has logged why. From snapshot %s, %w", id, err)
	}
	return nil, nil, err
}
