package ondisk

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

// checkNew refuses to make a store beside the snapshots of an earlier one. It comes before
// any file is made, since an empty store could pass for one whose term is kept elsewhere.
func checkNew(path string, snapshots raft.SnapshotStore) error {
	listed, err := ListSnapshots(snapshots)
	if err != nil {
		return err
	}
	noEntry := func(uint64) (uint64, bool) { return 0, false }
	return judge(path, logstate.Node{TermAt: noEntry, HasTerm: true, Snapshots: SnapshotsOf(listed)}, snapshots, listed)
}

// CheckNoTerm is for a store that is asked for raft's term and has none. That shows it to be
// raft's stable store, which Open cannot know, and so it has no excuse to lack the term.
func (s *Store) CheckNoTerm() error { return checkNew(s.Config.Dir, *s.snapshots.Load()) }

// SetSnapshots tells the store where raft keeps its snapshots, unless that is nil. The first time,
// it refuses a node that raft would start on an older state than it has acknowledged. It passes
// a log that has moved since Open, as its node has started.
func (s *Store) SetSnapshots(snapshots raft.SnapshotStore) error {
	if snapshots == nil {
		return nil
	}
	if *s.snapshots.Load() == nil && s.Log.Visible().Log.Last() == s.lastAtOpen {
		if err := s.checkStart(snapshots); err != nil {
			return err
		}
	}
	s.snapshots.Store(&snapshots)
	return nil
}

// checkStart passes a log that is not raft's.
func (s *Store) checkStart(snapshots raft.SnapshotStore) error {
	pin := s.Log.Pin()
	defer pin.Release()
	node, listed, err := s.node(pin, snapshots)
	if err != nil || !node.HasTerm && node.LastMembership == 0 {
		return err
	}
	return judge(s.Config.Dir, node, snapshots, listed)
}

// CheckStartFrom refuses the snapshot that raft is about to restore, unless the log leads on from it.
func (s *Store) CheckStartFrom(snapshots raft.SnapshotStore, id string) error {
	pin := s.Log.Pin()
	defer pin.Release()
	node, listed, err := s.node(pin, snapshots)
	if err != nil {
		return err
	}
	var from logstate.Snapshot
	for _, meta := range listed {
		if meta.ID == id {
			from = logstate.SnapshotOf(meta)
		}
	}
	if refusal := node.CheckStart(from); refusal != nil {
		return refusal
	}
	return nil
}

// node lists the snapshots and reads the term, in the order that Reader.Node asks for.
func (s *Store) node(pin *journal.Pin, snapshots raft.SnapshotStore) (logstate.Node, []*raft.SnapshotMeta, error) {
	listed, err := ListSnapshots(snapshots)
	if err != nil {
		return logstate.Node{}, nil, err
	}
	node, err := s.Log.Node(pin.State)
	node.Snapshots = SnapshotsOf(listed)
	return node, listed, err
}

// ListSnapshots is snapshots.List without any nil. It lists none for nil.
func ListSnapshots(snapshots raft.SnapshotStore) ([]*raft.SnapshotMeta, error) {
	if snapshots == nil {
		return nil, nil
	}
	listed, err := snapshots.List()
	if err != nil {
		return nil, fmt.Errorf("listing Retention.Snapshots: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(listed), func(meta *raft.SnapshotMeta) bool { return meta == nil }), nil
}

// SnapshotsOf returns what the rules need to know of each.
func SnapshotsOf(listed []*raft.SnapshotMeta) (snapshots []logstate.Snapshot) {
	for _, meta := range listed {
		snapshots = append(snapshots, logstate.SnapshotOf(meta))
	}
	return snapshots
}

// judge applies the rule to the snapshot that raft would start from: the first listed
// that opens. To open one is to read it whole, so that is done only where it decides.
func judge(path string, node logstate.Node, snapshots raft.SnapshotStore, listed []*raft.SnapshotMeta) error {
	if len(listed) == 0 {
		return explainRefusal(path, node.CheckStart(logstate.Snapshot{}), nil)
	}
	isRefused := func(from logstate.Snapshot) bool { return node.CheckStart(from) != nil }
	var unopened error
	for i, from := range node.Snapshots {
		if !slices.ContainsFunc(node.Snapshots[i:], isRefused) {
			return nil // whichever opens will do, and raft gives up if none does
		}
		if isRefused(from) {
			return explainRefusal(path, node.CheckStart(from), unopened)
		}
		err := trySnapshot(snapshots, listed[i].ID)
		if err == nil {
			return nil
		}
		unopened = errors.Join(unopened, fmt.Errorf("snapshot %s does not open: %w", listed[i].ID, err))
	}
	return nil
}

func explainRefusal(path string, refusal *logstate.Refusal, unopened error) error {
	if refusal == nil {
		return nil
	}
	err := fmt.Errorf(`%s: %w. "lowtide verify" with --snapshots says more. %s`, path, refusal, errs.Rejoin)
	return errors.Join(err, unopened)
}

// trySnapshot finds out whether a snapshot of any store opens, just before raft starts from it.
// If it is snapstore's, raft's Open does not check the whole file once more.
func trySnapshot(store raft.SnapshotStore, id string) error {
	_, state, err := store.Open(id)
	if err != nil {
		return err
	}
	own, ok := state.(interface{ Vouch() bool })
	if ok && !own.Vouch() { // an earlier try vouched for it, and no raft started
		return errors.Join(state.Close(), trySnapshot(store, id))
	}
	return state.Close()
}
