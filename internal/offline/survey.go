package offline

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// A survey reads all of a store that may be damaged.
//
// It does not stop at damage, as Open does, and it does not guess. A frame that
// is lost may have deleted or overwritten any entry before it, so those entries
// are in doubt unless a later checkpoint lists them.

// Unknown as the end of a range stands for the end of a log that is not known.
const Unknown = math.MaxUint64

// Range is the indexes from First to Last, inclusive.
type Range = logstate.Range

// Damage is one damaged place.
type Damage struct {
	Place
	// Unreadable are the live entries that are gone with it. Doubtful ones can be
	// read, but what is gone may have deleted them.
	Unreadable, Doubtful []Range
}

// Place says what is wrong where.
type Place struct {
	File    string // without the directory
	Offset  int64
	Problem string

	salt   uint64 // tells apart the segments that one file holds in turn
	absent bool   // the whole segment is gone, as a dead one is in time
}

// Survey is all that can be learned from a store's files.
type Survey struct {
	// ID is the store's, by the majority of its files.
	ID     uint64
	Damage []*Damage
	// OtherFiles names the files in the directory that lowtide did not make. RaftWAL is true if some
	// of them are raft-wal's.
	OtherFiles []string
	RaftWAL    bool
	// Notes are flaws that the store mends by itself when it is next opened.
	Notes []string

	// VoteLost is true if raft's term and vote are gone or may be out of date, and
	// KeysLost if the other keys and the holds are gone.
	VoteLost, KeysLost bool
	// SomeKeysLost is true if the values file is damaged. EachKey then gives only those
	// whose newest value is known.
	SomeKeysLost bool
	// Keys are those of the small files, and so include the term. EachKey gives the rest too.
	Keys  map[string][]byte
	Holds []format.Hold
	Flags format.Flags
	// KeyRing is the key ring of an encrypted store, whose entries and values are given in
	// their stored form.
	KeyRing []byte

	// Summary is as far as the frames that can be read decide it.
	logstate.Summary

	values      meta.Salvaged
	corrections format.Corrections
	spans       spans
	segments    []*scanned
	openDir     vfs.Dir
}

// maxLooks bounds the surveys of a store whose writer keeps freeing files.
const maxLooks = 6

// ReadSurvey surveys the store at path. It reads every frame of every live segment,
// writes nothing and takes no lock. It keeps 24 bytes for each live entry.
//
// A running writer may recycle a segment under it. That segment is dead in any
// later survey, so beside a writer damage counts only once it is seen twice.
func ReadSurvey(ctx context.Context, fs vfs.FS, path string, progress Progress) (*Survey, error) {
	dir, err := storedir.Open(fs, path)
	if err != nil {
		return nil, err
	}
	s, err := readSettled(ctx, dir, path, progress)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	s.openDir = dir
	return s, nil
}

func readSettled(ctx context.Context, fs vfs.FS, path string, progress Progress) (*Survey, error) {
	seen := map[Place]bool{}
	isNew := func(d *Damage) bool { return !seen[d.Place] }
	for looks := 1; ; looks++ {
		r := newSurveyor(ctx, fs, path, progress)
		if err := r.read(); err != nil {
			return nil, errors.Join(err, r.Close())
		}
		if !slices.ContainsFunc(r.Damage, isNew) || !r.writerMoved() {
			return r.Survey, nil
		}
		if looks == maxLooks {
			r.Damage = slices.DeleteFunc(r.Damage, isNew)
			isNewlyLost := func(sp span) bool { return sp.cause != nil && isNew(sp.cause) }
			r.spans.all = slices.DeleteFunc(r.spans.all, isNewlyLost)
			return r.Survey, nil
		}
		for _, d := range r.Damage {
			seen[d.Place] = true
		}
		if err := r.Close(); err != nil {
			return nil, err
		}
	}
}

// Close unmaps the store's files and lets go of its directory.
func (s *Survey) Close() (err error) {
	for _, src := range s.segments {
		err = errors.Join(err, src.Close())
	}
	if s.openDir != nil {
		err, s.openDir = errors.Join(err, s.openDir.Close()), nil
	}
	return err
}

// Run is a stretch of the log without a gap.
type Run struct {
	Range
	Sound bool // its entries are provably live, and check out
}

// Runs returns the log in order, with neighbours of one kind joined.
func (s *Survey) Runs() (runs []Run) {
	for _, sp := range s.spans.all {
		if n := len(runs) - 1; n >= 0 && runs[n].Last+1 == sp.First && runs[n].Sound == (sp.cause == nil) {
			runs[n].Last = sp.Last
		} else {
			runs = append(runs, Run{Range: sp.Range, Sound: sp.cause == nil})
		}
	}
	return runs
}

// Readable returns the bounds of the entries that Walk visits, and their number.
func (s *Survey) Readable() (bounds Range, entries uint64) {
	for _, sp := range s.spans.all {
		if len(sp.slots) == 0 {
			continue
		}
		if entries == 0 {
			bounds.First = sp.First
		}
		bounds.Last, entries = sp.Last, entries+uint64(len(sp.slots))
	}
	return bounds, entries
}

// Walk visits the readable entries within a range, in order.
func (s *Survey) Walk(within Range, visit func(Entry) error) error {
	var window segment.Window
	entry := Entry{Log: new(raft.Log)}
	for _, sp := range s.spans.all {
		for _, slot := range sp.slotsWithin(within) {
			entry.Stored, entry.Doubtful = s.corrections.Real(time.Unix(0, slot.Clock)), sp.cause != nil
			if within.First == within.Last || !window.Read(sp.scanned.Segment, slot, entry.Log) {
				if err := sp.scanned.Read(slot, entry.Log); err != nil { // which says what is wrong
					return err
				}
			}
			if err := visit(entry); err != nil {
				return err
			}
		}
	}
	return nil
}

// TermAt returns the term of the entry at index, if that can be read.
func (s *Survey) TermAt(index uint64) (term uint64, ok bool) {
	err := s.Walk(Range{First: index, Last: index}, func(entry Entry) error {
		term, ok = entry.Term, true
		return nil
	})
	return term, ok && err == nil
}

// Segments lists the segments that were read, oldest first. Their extents are the
// readable entries.
func (s *Survey) Segments() (segments []ondisk.Segment) {
	extents := map[*scanned][]format.ExtentRef{}
	for _, sp := range s.spans.all {
		if n := uint32(len(sp.slots)); n > 0 {
			extents[sp.scanned] = append(extents[sp.scanned],
				format.ExtentRef{Slot: sp.slot, Count: n, First: sp.First, Last: sp.Last})
		}
	}
	for _, src := range s.segments {
		if src.fileSize > 0 || len(src.damage) > 0 {
			segments = append(segments, ondisk.Segment{SegmentRef: src.ref, Size: src.fileSize, Active: src.active,
				Extents: extents[src]})
		}
	}
	return segments
}

// EachKey visits the stable keys that are known, in order.
func (s *Survey) EachKey(visit func(key string, value []byte) error) error {
	return s.values.EachKey(s.Keys, visit)
}

// Costs says what is lost with a damaged small file, or nothing.
func (d *Damage) Costs() string {
	switch d.File {
	case format.MetaName:
		return "the term and the vote"
	case format.KeysName:
		return "the holds and the application's stable keys"
	case format.OddValuesName, format.EvenValuesName:
		return "the application's stable keys whose newest value may have been there"
	}
	return ""
}

// surveyStore makes s go on with what a survey of its store finds.
func surveyStore(ctx context.Context, s *Source) error {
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
	s.Format, s.Survey, s.store, s.state = StoreFormat, survey, nil, nil
	s.Bounds, s.Entries = survey.Readable()
	s.Summary, s.Holds, s.Flags, s.KeyRing = survey.Summary, survey.Holds, survey.Flags.Carried(), survey.KeyRing
	s.eachKey = survey.EachKey
	s.eachEntry = func(from uint64, visit func(Entry) error) error {
		return survey.Walk(Range{First: from, Last: Unknown}, visit)
	}
	s.closers = append(s.closers, survey)
}
