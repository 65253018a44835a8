package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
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

// Snapshots is a node's snapshots, newest first in raft's order.
type Snapshots struct {
	Dir string `json:"-"`
	// All has each as it is stored, whatever is wrong with it.
	All []snapdir.Snapshot `json:"-"`
	// Listed are those whose description can be used. Rejected are the rest, and those that have
	// failed a check since.
	Listed   []Snapshot `json:"-"`
	Rejected []Rejected `json:"rejected_snapshots,omitempty"`
}

// FindSnapshots reads the descriptions of the snapshots, and fills in only Dir and All.
func (f Files) FindSnapshots() (*Snapshots, error) {
	dir := filepath.Join(f.Snapshots, snapdir.Dir)
	if !f.isDir(dir) {
		dir = f.Snapshots
	}
	found, err := snapdir.List(f.FS, dir)
	if err == nil && len(found) == 0 && filepath.Base(storedir.Absolute(f.FS, dir)) != snapdir.Dir {
		err = fmt.Errorf(`%s has no snapshot and no directory named "snapshots": `+
			"give the directory that the node's snapshot store gets", dir)
	}
	return &Snapshots{Dir: dir, All: found}, err
}

// FindSnapshots is that of Files, except that a backup has its own snapshot.
func (s *Source) FindSnapshots() (*Snapshots, error) {
	switch {
	case s.manifest == nil:
		return s.Files.FindSnapshots()
	case s.manifest.Snapshot == nil:
		return new(Snapshots), nil
	}
	return &Snapshots{All: []snapdir.Snapshot{{Meta: *s.manifest.Snapshot}}}, nil
}

// ListSnapshots is FindSnapshots with the usable ones told from the rest.
func (s *Source) ListSnapshots() (*Snapshots, error) {
	snapshots, err := s.FindSnapshots()
	if err != nil {
		return nil, err
	}
	for _, stored := range snapshots.All {
		snapshot, problem := describe(stored)
		if problem == nil {
			snapshots.Listed = append(snapshots.Listed, snapshot)
		} else if err := snapshots.reject(stored.ID, problem); err != nil {
			return nil, err
		}
	}
	return snapshots, nil
}

// ownSnapshots is ListSnapshots for work that depends on whose they are. A snapshot does not say
// which node took it, so the only sign of another's is that the store has different ones beside it.
func (s *Source) ownSnapshots() (*Snapshots, error) {
	snapshots, err := s.ListSnapshots()
	if err != nil {
		return nil, err
	}
	beside := s.SnapshotsBeside()
	if beside == "" || isSameDir(beside, snapshots.Dir) {
		return snapshots, nil
	}
	own, err := snapdir.List(s.FS, beside)
	sameID := func(a, b snapdir.Snapshot) bool { return a.ID == b.ID }
	if err == nil && !slices.EqualFunc(own, snapshots.All, sameID) {
		return nil, fmt.Errorf("the snapshots in %s seem to be another node's, since %s has others beside it. "+
			"Give --snapshots %s. If the node does not use that directory, move it away",
			snapshots.Dir, s.Path, errs.ShellWord(beside))
	}
	return snapshots, nil
}

// SnapshotsBeside returns the snapshots beside the store, where most programs keep them, or nothing.
func (f Files) SnapshotsBeside() string {
	dir := filepath.Join(f.Path, "..", snapdir.Dir)
	if !f.isDir(dir) {
		return ""
	}
	return dir
}

// IsBeside reports whether the snapshots are those beside the store.
func (f Files) IsBeside(snapshots *Snapshots) bool {
	return isSameDir(f.SnapshotsBeside(), snapshots.Dir)
}

func (f Files) isDir(path string) bool {
	info, err := f.FS.Stat(path)
	return err == nil && info.Dir
}

// snapshotBytes returns the size of a snapshot's files.
func (s *Source) snapshotBytes(snapshot snapdir.Snapshot) (size int64) {
	if s.manifest != nil {
		return s.manifest.StateSize
	}
	files, _ := s.FS.List(snapshot.Path) // a running node may have removed it
	for _, file := range files {
		size += fileSize(s.FS, snapshot.Path, file.Name)
	}
	return size
}

// TakenAt returns the time in a snapshot's ID, if it has one.
func TakenAt(id string) (time.Time, bool) {
	name, ok := snapdir.ParseName(id)
	return time.UnixMilli(int64(name.Millis)), ok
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

// check reports whether a snapshot's state matches its checksums, and rejects it if not.
// It needs no key. If a running node has removed the snapshot, it gives errs.ErrChanged.
func (s *Snapshots) check(ctx context.Context, snapshot Snapshot, progress Progress) (bool, error) {
	err := snapshot.stored.Check(ctx, nil, progress)
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errs.ErrChanged):
		return false, errs.ErrChanged
	default:
		return false, s.reject(snapshot.ID, err)
	}
}

// newestSound returns the snapshot that raft would start from: the newest that passes
// check, or the zero value.
func (s *Snapshots) newestSound(ctx context.Context, progress Progress) (Snapshot, error) {
	for _, snapshot := range s.Listed {
		sound, err := s.check(ctx, snapshot, progress)
		if sound || err != nil {
			return snapshot, err
		}
	}
	return Snapshot{}, nil
}
