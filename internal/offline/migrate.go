package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Migration is the plan to copy all of a node's log and keys into another format. Package migrate
// is its public face, and migrate.Options describes the fields that it shares.
type Migration struct {
	// Files has the path, the stable store for Merge, and the snapshots for CheckStart.
	Files
	To           StoreOutput
	LockTimeout  time.Duration
	Logger       hclog.Logger
	DryRun       bool
	Report       func(Status)
	TimeFormat   string
	LeaveBuckets bool
	Keys         []string
	Uint64Keys   []string
	// CheckStart refuses a store that the node could not start on. Without Snapshots, those beside it count.
	CheckStart bool

	beside string // the snapshots beside the path as it was given, which may be a link
}

// The time formats of a bolt file.
const (
	OldTimes = "old"
	NewTimes = "new"
)

// ToStore replaces the bolt file or the raft-wal at the path with a store, unless one is there.
func (m Migration) ToStore(ctx context.Context, from Format) error {
	var src *Source
	err := m.await(ctx, func(found Format) (err error) {
		if found != from {
			return storedir.Check(m.FS, m.Path)
		}
		src, err = m.open(ctx, m.Path, from)
		return err
	})
	if err != nil || src == nil {
		return err
	}
	defer src.Close()
	done := `migrated to lowtide; putting the old file back would undo votes, so roll back with "lowtide export"`
	if from == WALFormat {
		done = "migrated to lowtide; putting the old directory back would undo votes"
	}
	return m.run(ctx, src, m.To, done)
}

// ToBolt replaces the store at the path with a bolt file, unless one is there. It reads with To.Keys.
func (m Migration) ToBolt(ctx context.Context) error {
	var src *Source
	err := m.await(ctx, func(found Format) (err error) {
		if found != BoltFormat {
			src, err = m.open(ctx, m.Path, StoreFormat)
		}
		return err
	})
	if err != nil || src == nil {
		return err
	}
	defer src.Close()
	if err := src.MakeBigEndian(m.Keys, m.Uint64Keys); err != nil {
		return err
	}
	for _, hold := range src.Holds {
		m.Logger.Warn("raft-boltdb has no holds, so the export leaves this one out", "hold", hclog.Quote(hold.Name))
	}
	if src.KeyRing != nil {
		m.Logger.Warn("raft-boltdb does not encrypt, so the export is plain")
	}
	m.To.Keys = nil // the result is plain, so the store is kept
	return m.run(ctx, src, BoltOutput{}, "exported to raft-boltdb; putting the old store back would undo votes")
}

// FromElsewhere makes a store at the path, which must be vacant. It leaves its source open.
func (m Migration) FromElsewhere(ctx context.Context, open func() (*Source, error)) error {
	vacant := func(Format) error {
		is, err := storedir.Vacant(m.FS, m.Path)
		if err != nil || is {
			return err
		}
		return fmt.Errorf("%s: %w: the new store needs a path of its own", m.Path, fs.ErrExist)
	}
	if err := m.await(ctx, vacant); err != nil {
		return err
	}
	src, err := open()
	if err != nil {
		return err
	}
	unchanged := src.LastCheck
	src.LastCheck = func() error {
		if err := vacant(""); err != nil || unchanged == nil {
			return err
		}
		return unchanged()
	}
	err = m.run(ctx, src, m.To, "copied to lowtide; going back to the old store would undo votes")
	if err == nil && !m.DryRun && m.To.Keys != nil {
		m.Logger.Warn("the new store is encrypted, but the old one is as it was: remove it once the node runs")
	}
	return err
}

// await checks the plan. Then it finishes an interrupted swap and runs try on what is at the path,
// until neither meets a lock.
func (m *Migration) await(ctx context.Context, try func(found Format) error) error {
	switch {
	case m.Path == "":
		return errors.New("the path is empty")
	case m.TimeFormat != "" && m.TimeFormat != OldTimes && m.TimeFormat != NewTimes:
		return fmt.Errorf("the time format is %q, and must be %q or %q", m.TimeFormat, OldTimes, NewTimes)
	}
	m.beside = m.SnapshotsBeside()
	m.Path, m.Logger = storedir.Resolve(m.FS, m.Path), errs.LoggerOrStderr(m.Logger)
	return storedir.Await(ctx, m.LockTimeout, func() error {
		if m.DryRun {
			return try(m.formatAt(m.Path))
		}
		if _, err := storedir.FinishSwap(m.FS, m.Path); err != nil {
			return err
		}
		found := m.formatAt(m.Path)
		err := try(found)
		if err != nil && (storedir.SwapPlanned(m.FS, m.Path) || m.formatAt(m.Path) != found) {
			return fmt.Errorf("%s: %w", m.Path, vfs.ErrLocked) // another's swap came between
		}
		return err
	})
}

// formatAt is empty for what no migration reads.
func (m *Migration) formatAt(path string) Format {
	switch {
	case storedir.IsBolt(m.FS, path):
		return BoltFormat
	case storedir.IsWAL(m.FS, path):
		return WALFormat
	case storedir.Check(m.FS, path) == nil:
		return StoreFormat
	}
	return ""
}

// open locks what is at path against its node, and opens it in plain.
func (m *Migration) open(ctx context.Context, path string, is Format) (*Source, error) {
	files := Files{FS: m.FS, Path: path}
	alone := func(_ context.Context, s *Source) error { return s.LastCheck() }
	switch is {
	case BoltFormat:
		return files.open(ctx, exclusiveIf(true), loadBolt, alone, m.checkBuckets)
	case WALFormat:
		return files.open(ctx, exclusiveIf(true), loadWAL, alone)
	}
	return files.open(ctx, lockAsItIs, loadStore, decryptWith(m.To.Keys))
}

// checkBuckets refuses a bolt file with buckets of the program's own, unless they may stay behind.
func (m *Migration) checkBuckets(_ context.Context, s *Source) error {
	foreign := s.bolt.Foreign
	if len(foreign) > 0 && !m.LeaveBuckets {
		return fmt.Errorf("%s also has buckets that raft-boltdb did not make, and a store has no place for them: %q. "+
			"Move their data elsewhere, or leave them behind in the old file with the option LeaveBuckets "+
			`or "lowtide migrate %s --leave-buckets"`, s.Path, foreign, errs.ShellWord(s.Path))
	}
	if len(foreign) > 0 {
		m.Logger.Warn("buckets that raft-boltdb did not make stay behind in the old file", "buckets", foreign)
	}
	return nil
}

// run puts a copy of all of src at the path, and logs done. If src is there now, it is kept.
func (m *Migration) run(ctx context.Context, src *Source, to Output, done string) error {
	switch m.TimeFormat {
	case NewTimes:
		src.Flags |= format.FlagNewTimeFormat
	case OldTimes:
		src.Flags &^= format.FlagNewTimeFormat
	}
	b := Build{
		From: src, To: to, Keep: WholeLog, Grain: time.Minute,
		Holds: src.Holds, History: src.History.Items, Report: m.Report,
	}
	inPlace := src.Path == m.Path
	if inPlace {
		b.Suffix = fmt.Sprint(storedir.StaleSuffix, src.Bounds.Last)
	}
	found, err := b.measure(ctx, m.DryRun)
	if err == nil && m.CheckStart && found.term > 0 { // else the log is not raft's, or its term is elsewhere
		b.Footing, err = m.footing(ctx, src)
	}
	if err != nil {
		return err
	}
	if m.DryRun {
		return b.rehearse(m.FS, m.Path, found)
	}
	m.Logger.Info("copying the store", "path", m.Path, "entries", b.Entries)
	if err := b.Run(ctx, m.FS, m.Path); err != nil {
		return err
	}
	m.Logger.Info(done, "path", m.Path, "entries", b.Entries, "kept", b.Kept)
	if inPlace && m.To.Keys != nil {
		_ = src.Close() // it was only read
		m.removePlain(b.LastIndex)
	}
	return nil
}

// footing judges what may be only a part of a node by what it has. A source without entries may be a
// stable store. If no snapshots are named and none can be read beside it, they may be elsewhere.
func (m *Migration) footing(ctx context.Context, src *Source) (*Footing, error) {
	node := Source{Files: m.Files}
	node.Snapshots = cmp.Or(m.Snapshots, m.beside)
	if node.Snapshots == "" {
		return &Footing{termOnly: true}, nil
	}
	var from Snapshot
	snapshots, err := node.ListSnapshots()
	if err == nil {
		from, err = snapshots.newestSound(ctx, m.stage("checking the snapshots"))
	}
	if m.Snapshots == "" && (err != nil || len(snapshots.Listed) == 0) {
		return &Footing{termOnly: true}, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return &Footing{From: from.Last(), Snapshots: snapshots.traces(), termOnly: src.Entries == 0}, nil
}

// removePlain removes the plain logs that migrations have kept beside an encrypted store, which
// has been read back. The store's next writer would do that, but the log may have another name by then.
func (m *Migration) removePlain(last uint64) {
	copies, err := storedir.Node{FS: m.FS, Path: m.Path, Reached: last}.PlainCopies()
	for _, c := range copies {
		if !strings.HasPrefix(c.Path, m.Path+storedir.StaleSuffix) {
			continue
		}
		failure := errors.New(c.KeptBecause)
		if c.KeptBecause == "" {
			failure = c.Remove(m.FS)
		}
		if failure == nil {
			m.Logger.Info("removed the old store, which was plain", "path", c.Path)
		} else {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.Path, failure))
		}
	}
	if err != nil {
		m.Logger.Warn("the new store is encrypted, but an old one is still plain", "because", err)
	}
}
