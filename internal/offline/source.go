package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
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

	reader   reader
	terms    termRuns  // set once all of a log has been read, other than by a survey
	manifest *Manifest // of a backup
	// size is that of the entries as they are stored, and largest that of the largest. Either
	// is zero if only a walk can tell.
	size, largest int64
	closers       []io.Closer
	concurrent    bool // two walks may run at once
}

// reader is one kind of source.
type reader interface {
	// Walk visits the entries from within.First on, in order. It may go past within.Last.
	Walk(within Range, visit func(Entry) error) error
	// EachKey visits the stable keys in order. The values are visit's to keep.
	EachKey(visit func(key string, value []byte) error) error
}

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
func (f Files) Open(ctx context.Context) (src *Source, err error) {
	switch {
	case storedir.IsBolt(f.FS, f.Path):
		src, err = openBolt(f.Path)
	case storedir.IsWAL(f.FS, f.Path):
		src, err = OpenWAL(f.FS, f.Path, false)
	case f.IsBackup():
		src, err = f.openBackup(ctx)
	default:
		src, err = f.openStore()
		if IsDamage(err) {
			return f.OpenSurveyed(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	src.Files = f
	return src.withStable(ctx, false)
}

// OpenSurveyed reads all of the store at the path, whatever the damage.
func (f Files) OpenSurveyed(ctx context.Context) (*Source, error) { return f.openSurveyed(ctx, false) }

func (f Files) openSurveyed(ctx context.Context, lockStable bool) (*Source, error) {
	src := &Source{Files: f}
	if err := src.survey(ctx); err != nil {
		return nil, err
	}
	return src.withStable(ctx, lockStable)
}

// OpenToReplace is OpenSurveyed with the store's lock taken first, so that the survey stays true.
func (f Files) OpenToReplace(ctx context.Context) (*Source, error) {
	held, err := f.lock()
	if err != nil {
		return nil, err
	}
	src, err := f.openSurveyed(ctx, true)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	src.hold(held)
	return src, nil
}

// hold makes a store's lock last as long as s is open.
func (s *Source) hold(held *storedir.Held) {
	s.closers, s.LastCheck = append(s.closers, held), held.FS.InPlace
}

// survey makes s go on with what a survey of its store finds.
func (s *Source) survey(ctx context.Context) error {
	if err := s.checkIsStore(); err != nil {
		return err
	}
	survey, err := ReadSurvey(ctx, s.FS, s.Path, s.stage("reading the log"))
	if err == nil {
		s.adopt(survey)
	}
	return err
}

func (s *Source) adopt(survey *Survey) {
	s.Format, s.Survey, s.reader = StoreFormat, survey, survey
	s.Bounds, s.Entries = survey.Readable()
	s.Summary, s.Holds, s.Flags, s.KeyRing = survey.Summary, survey.Holds, survey.Flags, survey.KeyRing
	s.closers = slices.Insert(s.closers, 0, io.Closer(survey))
}

// needsSurvey reports whether err, from a read, is damage that a survey could read around.
func (s *Source) needsSurvey(err error) bool {
	return s.Format == StoreFormat && s.Survey == nil && IsDamage(err)
}

// Damage returns the damaged places that have been read around.
func (s *Source) Damage() []*Damage {
	if s.Survey == nil {
		return nil
	}
	return s.Survey.Damage
}

// Close lets go of the files, and then of any lock. Closing again does nothing.
func (s *Source) Close() (err error) {
	for _, closer := range s.closers {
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
	if failure != nil || !s.needsSurvey(err) {
		return err
	}
	if err := s.survey(ctx); err != nil {
		return err
	}
	return s.walk(within, each)
}

// walk is Walk that stops at damage.
func (s *Source) walk(within Range, visit func(Entry) error) error {
	err := s.reader.Walk(within, func(entry Entry) error {
		if entry.Index > within.Last {
			return ErrEnough
		}
		return visit(entry)
	})
	if errors.Is(err, ErrEnough) {
		return nil
	}
	return err
}

// eachOf is EachKey for keys that are all in memory.
func eachOf(keys map[string][]byte, visit func(key string, value []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if err := visit(key, keys[key]); err != nil {
			return err
		}
	}
	return nil
}

// Opener returns a function that gives the size of a stored entry's data, which needs no key.
// With decrypt, that function also decrypts the entry.
func (s *Source) Opener(ctx context.Context, keys seal.Wrapper, decrypt bool) (func(*raft.Log) (int, error), error) {
	if !decrypt || s.Format != StoreFormat && s.KeyRing == nil {
		ring, _ := seal.DecodeKeyRing(s.KeyRing) // the zero KeyRing has sealed nothing
		return func(entry *raft.Log) (int, error) { return ring.DataSize(entry), nil }, nil
	}
	opener, err := s.opener(ctx, keys)
	if err != nil {
		return nil, err
	}
	return func(entry *raft.Log) (int, error) {
		err := opener.OpenEntry(entry)
		if errors.Is(err, seal.ErrTampered) {
			return 0, errs.Corruptf(s.Path, 0, "entry %d of %s: %v", entry.Index, s.Path, err)
		}
		return len(entry.Data), err
	}, nil
}

func (s *Source) opener(ctx context.Context, keys seal.Wrapper) (opener *seal.LazyOpener, err error) {
	opener = &seal.LazyOpener{Keys: keys, KeyRing: func() ([]byte, error) { return s.presentRing(ctx) }}
	if s.KeyRing != nil {
		opener.First, err = seal.Unlock(s.KeyRing, keys)
	}
	if err != nil {
		return nil, fmt.Errorf("the key ring of %s: %w", s.Path, err)
	}
	return opener, nil
}

// presentRing reads the key ring again, since a running node may have taken a new data key.
func (s *Source) presentRing(ctx context.Context) ([]byte, error) {
	if s.Format != StoreFormat {
		return s.KeyRing, nil
	}
	src, err := s.Open(ctx)
	if err != nil {
		return nil, err
	}
	return src.KeyRing, src.Close()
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
