package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A backup pins the log and only then lists the snapshots. Raft compacts after it has
// stored a snapshot, so the newest one listed reaches the pinned log.
//
// Two things end an attempt, and the next then starts afresh in the same stream: the
// snapshot turns out to be damaged or gone, or a node in another process, which knows
// nothing of pins, frees the entries. It does that just after a snapshot, so the next
// attempt has little log to copy.

const maxAttempts = 16

// Backup is one backup of a node.
type Backup struct {
	// Keys, if set, encrypts on the way what the node has not encrypted yet.
	Keys seal.Wrapper

	open      func() (*Source, error) // for each attempt
	snapshots snapshotStore
	// files has the directory of the snapshots themselves, as far as that is known.
	files   Files
	doubted bool // an attempt has found the term behind

	// Write sets these. Rejected are the damaged snapshots that it passed over.
	Manifest Manifest
	Written  int64
	Rejected []Rejected
	// EncryptedSnapshot is true if a snapshot was encrypted on the way.
	EncryptedSnapshot bool
}

// Write writes a whole backup, or a stream that no reader accepts.
func (b *Backup) Write(ctx context.Context, out io.Writer) error {
	return vfs.Eagerly(out, func(out io.Writer) error { return b.write(newArchiveWriter(ctx, out)) })
}

func (b *Backup) write(w *archiveWriter) error {
	progress := b.files.stage("backing up")
	for attempt := 1; ; attempt++ {
		err := b.attempt(w, progress)
		b.Written = w.written
		switch {
		case w.err != nil: // which is no fault of the node's, whatever it looks like
			return w.err
		case !errors.Is(err, errs.ErrChanged) && !errors.Is(err, errRejected):
			return err
		case attempt == maxAttempts:
			return fmt.Errorf("the backup started %d times, and each time the node freed what it was reading: "+
				"write it to a faster disk, or have the node keep more log", maxAttempts)
		}
	}
}

var errRejected = errors.New("the snapshot is of no use")

func (b *Backup) attempt(w *archiveWriter, progress Progress) error {
	src, err := b.open()
	if err != nil {
		return err
	}
	defer src.Close()
	m := Manifest{Taken: time.Now(), Commit: src.Commit, Flags: src.Flags, KeyRing: src.KeyRing}
	listed, err := b.snapshots.list()
	if err != nil {
		return err
	}
	m.Layout = layoutOf(b.files)
	if b.files.isApart() { // after the log and the snapshots, so that its term is not behind them
		src.Files = b.files
		if err := addStable(w.ctx, src); err != nil {
			return err
		}
		m.StableFlags, m.StableRing = src.Apart.Flags, src.Apart.KeyRing
		m.Layout.StableIsBolt = src.Apart.Format == BoltFormat
	}
	base, err := b.choose(src, listed, &m)
	if err != nil {
		return err
	}
	writeSnapshot := func(io.Writer) error { return nil }
	if base.ID != "" {
		file, err := b.snapshots.open(base.ID)
		if err != nil {
			return b.reject(base.ID, err)
		}
		defer file.Close()
		writeSnapshot, err = b.addSnapshot(&m, file)
		if err != nil {
			return fmt.Errorf("snapshot %s: %w", base.ID, err)
		}
	}

	log, err := b.startSealing(&m, &m.KeyRing)
	if err != nil {
		return err
	}
	stable, err := b.startSealing(&m, &m.StableRing)
	if err != nil {
		return err
	}
	b.Manifest = m
	start, total := w.written, m.StateSize+src.size/int64(max(1, src.Entries))*int64(m.Entries)
	w.progress = func(written int64) { progress(written-start, total) }
	if err := writeStore(w, m, src, log, stable); err != nil {
		return err
	}
	// A slow copy of the snapshot need not keep the log's space in use.
	_ = src.Close() // it was only read
	if err := writeSnapshot(w); err != nil {
		return b.reject(base.ID, err)
	}
	return w.Finish()
}

// choose returns the snapshot to back up, which is the zero value if there is none, and
// sets the term and the bounds of the log in m.
func (b *Backup) choose(src *Source, listed []*raft.SnapshotMeta, m *Manifest) (base raft.SnapshotMeta, err error) {
	node, err := src.logNode()
	if err != nil {
		return base, err
	}
	for _, s := range listed {
		node.Snapshots = append(node.Snapshots, logstate.SnapshotOf(s))
		rejected := slices.ContainsFunc(b.Rejected, func(r Rejected) bool { return r.ID == s.ID })
		if base.ID == "" && !rejected {
			base = *s
		}
	}
	from := logstate.SnapshotOf(&base)
	if node.CheckTerm() != nil && !b.doubted {
		b.doubted = true // a running node may have gone on to another term while its files were opened
		return base, errs.ErrChanged
	}
	if err := cmp.Or(b.files.checkIsLog(node), b.files.checkHasTerm(node)); err != nil {
		return base, err
	}
	if refusal := cmp.Or(node.CheckStart(from), node.CheckTerm()); refusal != nil {
		var why strings.Builder
		for _, r := range b.Rejected {
			fmt.Fprintf(&why, "; snapshot %s: %s", r.ID, r.Problem)
		}
		return base, fmt.Errorf("%w, so it cannot be backed up: %s%s", errs.ErrCannotStart, cause(refusal), why.String())
	}
	m.Term = node.Term
	m.First = base.Index + 1
	if term, ok := node.TermAt(base.Index); ok && term == base.Term && base.Index >= max(1, src.Marks.Barrier) {
		m.First-- // its time says how late the snapshot is
	}
	m.Entries = node.Reach(from) + 1 - m.First
	return base, nil
}

// reject passes a snapshot over if err is its own fault.
func (b *Backup) reject(id string, err error) error {
	if errors.Is(err, errs.ErrChanged) {
		return err
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errUnopened) {
		listed, listErr := b.snapshots.list()
		if listErr == nil && !slices.ContainsFunc(listed, func(s *raft.SnapshotMeta) bool { return s.ID == id }) {
			return errs.ErrChanged
		}
	} else if !errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("snapshot %s: %w", id, err)
	}
	b.Rejected = append(b.Rejected, Rejected{ID: id, Problem: err.Error()})
	return errRejected
}

func writeStore(w *archiveWriter, m Manifest, src *Source, log, stable sealing) error {
	if err := w.Begin(m); err != nil {
		return err
	}
	if m.Entries > 0 {
		var term uint64
		clock := storedClock{src: src}
		err := src.walk(Range{First: m.First, Last: m.Last()}, func(entry Entry) error {
			if entry.Term < term {
				return logstate.OutOfOrder(entry.Index-1, term, entry.Term)
			}
			term = entry.Term
			stored, err := clock.timeOf(entry)
			if err != nil {
				return err
			}
			sealed, err := log.entry(entry.Log)
			if err == nil {
				err = w.Entry(sealed, stored)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := writeKeys(w, src, log); err != nil || src.Apart == nil {
		return err
	}
	if err := w.Key("", nil); err != nil {
		return err
	}
	return writeKeys(w, src.Apart, stable)
}

func writeKeys(w *archiveWriter, src *Source, s sealing) error {
	return src.eachKey(func(key string, value []byte) error {
		if format.IsRaftKey(key) {
			return nil
		}
		value, err := s.value(key, value)
		if err != nil {
			return err
		}
		return w.Key(key, value)
	})
}
