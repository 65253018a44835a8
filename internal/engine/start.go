package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// checkNew refuses to make a store beside the snapshots of an earlier one. It comes before
// any file is made, since an empty store could pass for one whose term is kept elsewhere.
func checkNew(path string, snapshots raft.SnapshotStore) error {
	listed, err := list(snapshots)
	if err != nil {
		return err
	}
	noEntry := func(uint64) (uint64, bool) { return 0, false }
	return judge(path, logstate.Node{TermAt: noEntry, HasTerm: true}, snapshots, listed)
}

// CheckNoTerm is for a store that is asked for raft's term and has none. That shows it to be
// raft's stable store, which Open cannot know, and so it has no excuse to lack the term.
func (s *Store) CheckNoTerm() error {
	w, ok := s.kind.(*Writer)
	if !ok {
		return nil
	}
	return checkNew(s.path, w.Retention.Snapshots())
}

// CheckLateStart is checkStart for a store that is given its snapshots only after Open. It
// passes one whose log has moved since, as its node has started.
func (s *Store) CheckLateStart(w *Writer, snapshots raft.SnapshotStore) error {
	if w.Retention.Snapshots() != nil || s.log.Visible().Log.Last() != s.lastAtOpen {
		return nil
	}
	return s.checkStart(snapshots)
}

// checkStart refuses a node that raft would start on an older state than it has
// acknowledged. It passes nil snapshots, and a log that is not raft's.
func (s *Store) checkStart(snapshots raft.SnapshotStore) error {
	if snapshots == nil {
		return nil
	}
	pin := s.log.Pin()
	defer pin.Release()
	listed, err := list(snapshots)
	if err != nil {
		return err
	}
	node, err := s.Node(pin.State)
	if err != nil || !node.HasTerm && node.LastMembership == 0 {
		return err
	}
	return judge(s.path, node, snapshots, listed)
}

// CheckStartFrom is checkStart for the one snapshot that raft is about to restore.
func (s *Store) CheckStartFrom(snapshots raft.SnapshotStore, id string) error {
	pin := s.log.Pin()
	defer pin.Release()
	listed, err := list(snapshots)
	if err != nil {
		return err
	}
	node, err := s.Node(pin.State)
	if err != nil {
		return err
	}
	var from logstate.Snapshot
	for _, meta := range listed {
		node.Snapshots = append(node.Snapshots, logstate.SnapshotOf(meta))
		if meta.ID == id {
			from = logstate.SnapshotOf(meta)
		}
	}
	if refusal := node.CheckStart(from); refusal != nil {
		return refusal
	}
	return nil
}

// Node returns what a pinned state and the present term say about the node. Beside a running
// raft, list the snapshots after the pin and before this call, so that they are ahead of
// the log and behind the term.
func (s *Store) Node(state *logstate.State) (logstate.Node, error) {
	node, err := state.Node()
	if err != nil {
		return node, err
	}
	term, err := s.log.Meta().Get(format.TermKey)
	if errors.Is(err, errs.ErrKeyNotFound) {
		return node, nil
	}
	if len(term) == 8 {
		node.Term, node.HasTerm = binary.BigEndian.Uint64(term), true
	}
	return node, err
}

func list(snapshots raft.SnapshotStore) ([]*raft.SnapshotMeta, error) {
	if snapshots == nil {
		return nil, nil
	}
	listed, err := snapshots.List()
	if err != nil {
		return nil, fmt.Errorf("listing Retention.Snapshots: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(listed), func(meta *raft.SnapshotMeta) bool { return meta == nil }), nil
}

// judge applies the rule to the snapshot that raft would start from: the first listed
// that opens. To open one is to read it whole, so that is done only where it decides.
func judge(path string, node logstate.Node, snapshots raft.SnapshotStore, listed []*raft.SnapshotMeta) error {
	for _, meta := range listed {
		node.Snapshots = append(node.Snapshots, logstate.SnapshotOf(meta))
	}
	if len(listed) == 0 {
		return refuse(path, node.CheckStart(logstate.Snapshot{}), nil)
	}
	isRefused := func(from logstate.Snapshot) bool { return node.CheckStart(from) != nil }
	var unopened error
	for i, from := range node.Snapshots {
		if !slices.ContainsFunc(node.Snapshots[i:], isRefused) {
			return nil // whichever opens will do, and raft gives up if none does
		}
		if isRefused(from) {
			return refuse(path, node.CheckStart(from), unopened)
		}
		err := snapdir.Try(snapshots, listed[i].ID)
		if err == nil {
			return nil
		}
		unopened = errors.Join(unopened, fmt.Errorf("snapshot %s does not open: %w", listed[i].ID, err))
	}
	return nil
}

func refuse(path string, refusal *logstate.Refusal, unopened error) error {
	if refusal == nil {
		return nil
	}
	err := fmt.Errorf(`%s: %w. "lowtide verify" with --snapshots says more. %s`, path, refusal, errs.Rejoin)
	return errors.Join(err, unopened)
}
