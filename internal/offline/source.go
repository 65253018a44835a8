package offline

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Format says what holds a Source.
type Format string

// The formats, as info reports them.
const (
	StoreFormat  Format = "lowtide"
	BoltFormat   Format = "raft-boltdb"
	WALFormat    Format = "raft-wal"
	BackupFormat Format = "backup"
)

// Source is a node's log, stable keys and holds, as they were when it was opened.
type Source struct {
	Files
	Format Format
	// Bounds are those of the entries that can be read, and Entries is their number.
	Bounds  Range
	Entries uint64
	// Summary has the marks, the commit index and the history, as far as the format does.
	logstate.Summary
	Holds []format.Hold
	Flags format.Flags
	// KeyRing is the key ring of an encrypted log, whose entries and values are given as stored.
	KeyRing []byte
	// Survey is set once all of a store has been read, as a damaged one is. It outlasts Close.
	Survey *Survey
	// Apart is the stable store, if Files names another than the log's. It is closed with s.
	Apart *Source
	// LastCheck, if set, tells a Build whether the source is still the one that it copied.
	LastCheck func() error

	// eachEntry visits the entries from an index on, in order. It is nil for a source without a log.
	eachEntry func(from uint64, visit func(Entry) error) error
	// eachKey visits the stable keys in order.
	eachKey func(visit keyVisitor) error

	// These are set for an open store, a bolt file and a backup, in turn.
	store    *ondisk.Store
	state    *logstate.State
	bolt     *boltfile.File
	manifest *Manifest
	// size is that of the entries as they are stored, and largest that of the largest. Either
	// is zero if only a walk can tell. diskBytes is set for a raft-wal.
	size, largest, diskBytes int64

	// terms is set once all of a log has been read, and has shown no damage.
	terms termRuns

	locked  bool // its node is kept out
	closers []io.Closer
}

// keyVisitor is given a stable key and its value, which lasts only as long as the visit and must not be changed.
type keyVisitor = func(key string, value []byte) error

// Range is the indexes from First to Last, inclusive.
type Range = logstate.Range

// Entry is an entry of a Source. It lasts only as long as its visit.
type Entry struct {
	*raft.Log
	// Stored is by the store's clock, with its corrections. A format without one has the leader's time, or none.
	Stored time.Time
	// Doubtful is true if a frame that is lost may have deleted the entry.
	Doubtful bool
}

// WholeLog is the range of every index.
var WholeLog = Range{Last: Unknown}

// ErrEnough is what a visit returns to end a walk without an error.
var ErrEnough = errors.New("enough")

// Open opens whatever is at the path, without writing anything or keeping a store's node out.
func (f Files) Open(ctx context.Context) (*Source, error) {
	return f.open(ctx, loadAroundDamage, addStable)
}

// OpenSurveyed reads all of the store at the path, whatever the damage.
func (f Files) OpenSurveyed(ctx context.Context) (*Source, error) {
	return f.open(ctx, surveyStore, addStable)
}

// OpenToReplace is OpenSurveyed with the store's lock taken first, so that the survey stays true.
func (f Files) OpenToReplace(ctx context.Context) (*Source, error) {
	return f.open(ctx, lockStore, surveyStore, addStable)
}

// OpenToVerify reads all of a node's log and keys. A store is surveyed. Another format cannot be
// read around damage, so the first that it shows is the error.
func (f Files) OpenToVerify(ctx context.Context) (*Source, error) {
	if errors.Is(storedir.Check(f.FS, f.Path), errs.ErrNotStore) {
		return f.open(ctx, loadAny, readThrough, addStable)
	}
	return f.OpenSurveyed(ctx)
}

// A step is a part of opening a Source. What it opens, it adds to the closers.
type step func(context.Context, *Source) error

func (f Files) open(ctx context.Context, steps ...step) (*Source, error) {
	s := &Source{Files: f}
	for _, step := range steps {
		if err := step(ctx, s); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// exclusiveIf makes a bolt file or a raft-wal that is loaded next keep its readers out too.
func exclusiveIf(locked bool) step {
	return func(_ context.Context, s *Source) error {
		s.locked = locked
		return nil
	}
}

func loadAny(ctx context.Context, s *Source) error {
	switch {
	case s.IsBolt():
		return loadBolt(ctx, s)
	case s.IsWAL():
		return loadWAL(ctx, s)
	case s.IsBackup():
		return loadBackup(ctx, s)
	}
	return loadStore(ctx, s)
}

func loadAroundDamage(ctx context.Context, s *Source) error {
	_, err := s.surveyAfter(ctx, loadAny(ctx, s))
	return err
}

func readThrough(ctx context.Context, s *Source) error {
	err := s.Walk(ctx, WholeLog, func(entry Entry) error {
		s.terms.add(entry)
		return nil
	})
	if err != nil {
		return err
	}
	return s.eachKey(func(string, []byte) error { return nil })
}

// surveyAfter surveys the store if a read has failed with damage that a survey could read around.
// The read is then worth another try. Otherwise it returns the failure.
func (s *Source) surveyAfter(ctx context.Context, failure error) (again bool, err error) {
	if s.Format != StoreFormat || s.Survey != nil || !IsDamage(failure) {
		return false, failure
	}
	err = surveyStore(ctx, s)
	return err == nil, err
}

// Damage returns the damaged places that have been read around.
func (s *Source) Damage() []*Damage {
	if s.Survey == nil {
		return nil
	}
	return s.Survey.Damage
}

// segments lists those of a store, oldest first.
func (s *Source) segments() []ondisk.Segment {
	if s.Survey != nil {
		return s.Survey.Segments()
	}
	return s.store.Segments()
}

// Close lets go of the files, and then of any lock. Closing again does nothing.
func (s *Source) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer.Close())
	}
	s.closers = nil
	return err
}

// Walk visits the entries within a range, in their stored form. Once a store shows damage, it
// goes on with those that a survey finds. It gives errs.ErrChanged if a running node frees an
// entry before it is read.
func (s *Source) Walk(ctx context.Context, within Range, visit func(Entry) error) error {
	var failure error // visit's own, which says nothing about the log
	each := func(entry Entry) error {
		failure = ctx.Err()
		if failure == nil {
			failure = visit(entry)
		}
		within.First = entry.Index + 1
		return failure
	}
	err := s.walk(within, each)
	if failure != nil {
		return err
	}
	again, err := s.surveyAfter(ctx, err)
	if !again {
		return err
	}
	return s.walk(within, each)
}

// walk is Walk that stops at damage.
func (s *Source) walk(within Range, visit func(Entry) error) error {
	if s.eachEntry == nil || within.First > within.Last {
		return nil
	}
	err := s.eachEntry(within.First, func(entry Entry) error {
		if entry.Index > within.Last {
			return ErrEnough
		}
		isLast := entry.Index == within.Last // what follows may be damaged
		err := visit(entry)
		if err != nil || !isLast {
			return err
		}
		return ErrEnough
	})
	if errors.Is(err, ErrEnough) {
		return nil
	}
	return err
}

// eachOf returns the eachKey of keys that are all in memory.
func eachOf(keys map[string][]byte) func(keyVisitor) error {
	return func(visit keyVisitor) error {
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if err := visit(key, keys[key]); err != nil {
				return err
			}
		}
		return nil
	}
}

// UntilSteady repeats read, which opens a Source, for as long as a running node frees the
// entries under it.
func UntilSteady(read func() error) error {
	const tries = 100
	for range tries {
		err := read()
		if !errors.Is(err, errs.ErrChanged) {
			return err
		}
	}
	return errors.New("the log changes faster than it can be read: try again")
}

// Overlap returns the indexes in both ranges, and whether there are any.
func Overlap(a, b Range) (Range, bool) {
	both := Range{First: max(a.First, b.First), Last: min(a.Last, b.Last)}
	return both, both.First <= both.Last
}
