package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Snapshot is one snapshot, in raft's layout or in lowtide's container. Its
// configuration is filled in whatever its version.
type Snapshot struct {
	raft.SnapshotMeta

	stored snapdir.Snapshot
}

// Last returns the last entry that s covers.
func (s Snapshot) Last() logstate.Snapshot { return logstate.SnapshotOf(&s.SnapshotMeta) }

// Rejected is a snapshot that cannot be relied on.
type Rejected struct {
	ID      string `json:"id"`
	Problem string `json:"problem"`
}

// Snapshots is what a directory of snapshots holds.
type Snapshots struct {
	Dir      string
	Listed   []Snapshot // newest first, in raft's order
	Rejected []Rejected
}

// FindSnapshots is snapdir.List for a directory that an operator named: the one that
// the snapshot store was given, or the one named "snapshots" in it. It returns the latter.
func FindSnapshots(fsys vfs.FS, given string) (dir string, found []snapdir.Snapshot, err error) {
	dir = filepath.Join(given, snapdir.Dir)
	if info, err := fsys.Stat(dir); err != nil || !info.Dir {
		dir = given
	}
	found, err = snapdir.List(fsys, dir)
	if err == nil && len(found) == 0 && filepath.Base(vfs.Absolute(fsys, dir)) != snapdir.Dir {
		err = fmt.Errorf(`%s has no snapshot and no directory named "snapshots": give the directory that the node's snapshot store gets`, dir)
	}
	return dir, found, err
}

// ListSnapshots reads the descriptions of the snapshots that FindSnapshots finds.
func ListSnapshots(given string) (*Snapshots, error) { return ListSnapshotsOn(vfs.OS{}, given) }

// ListSnapshotsOn is ListSnapshots on another file layer.
func ListSnapshotsOn(fsys vfs.FS, given string) (*Snapshots, error) {
	dir, found, err := FindSnapshots(fsys, given)
	if err != nil {
		return nil, err
	}
	s := &Snapshots{Dir: dir}
	for _, stored := range found {
		if snapshot, err := describe(stored); err == nil {
			s.Listed = append(s.Listed, snapshot)
		} else if err := s.reject(stored.ID, err); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func describe(stored snapdir.Snapshot) (Snapshot, error) {
	snapshot := Snapshot{SnapshotMeta: stored.SnapshotMeta, stored: stored}
	if stored.Problem != nil || snapshot.Version > 0 {
		return snapshot, stored.Problem
	}
	// Version 0 has only a list of peers, which raft dates to the snapshot itself.
	configuration, ok := confdb.DecodePeers(snapshot.Peers)
	if !ok {
		return Snapshot{}, errors.New("the peers in meta.json do not decode")
	}
	snapshot.Configuration, snapshot.ConfigurationIndex = configuration, snapshot.Index
	return snapshot, nil
}

// reject notes why a snapshot is of no use, unless the fault is the caller's.
func (s *Snapshots) reject(id string, err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, context.Canceled) || errors.Is(err, errs.ErrNewerFormat) {
		return err
	}
	s.Rejected = append(s.Rejected, Rejected{ID: id, Problem: err.Error()})
	return nil
}

// Check reports whether a snapshot's state matches its checksums, and rejects it if not.
// It needs no key. If a running node has removed the snapshot, it gives errs.ErrChanged.
func (s *Snapshots) Check(ctx context.Context, snapshot Snapshot, progress Progress) (bool, error) {
	switch err := snapshot.stored.Check(ctx, nil, snapdir.Progress(progress)); {
	case err == nil:
		return true, nil
	case errors.Is(err, fs.ErrNotExist):
		return false, errs.ErrChanged
	default:
		return false, s.reject(snapshot.ID, err)
	}
}

// NewestChecked returns the snapshot that raft would start from: the newest that passes
// Check, or the zero value.
func (s *Snapshots) NewestChecked(ctx context.Context, progress Progress) (Snapshot, error) {
	for _, snapshot := range s.Listed {
		if sound, err := s.Check(ctx, snapshot, progress); err != nil {
			return Snapshot{}, err
		} else if sound {
			return snapshot, nil
		}
	}
	return Snapshot{}, nil
}

// Node returns what the survey and the snapshots, listed after it, say about the node.
func (s *Survey) Node(snapshots *Snapshots) logstate.Node {
	var runs []Range
	for _, run := range s.Runs() {
		runs = append(runs, run.Range)
	}
	node := s.Summary.Node(runs, s.TermAt)
	for _, listed := range snapshots.Listed {
		node.Snapshots = append(node.Snapshots, listed.Last())
	}
	for _, rejected := range snapshots.Rejected {
		name, _ := snapdir.ParseName(rejected.ID)
		node.Snapshots = append(node.Snapshots, logstate.Snapshot{Index: name.Index, Term: name.Term})
	}
	term, hasTerm := s.Keys[TermKey]
	node.Term, node.HasTerm = max(Number(term), s.presentTerm()), hasTerm && !s.VoteLost
	return node
}

// presentTerm reads the term again, or returns zero. Since the survey, a running node may
// have reached a later one and taken a snapshot in it.
func (s *Survey) presentTerm() uint64 {
	files, err := meta.Read(s.openDir, s.path)
	if err != nil {
		return 0
	}
	defer files.Close()
	term, _ := files.Get(TermKey)
	return Number(term)
}
