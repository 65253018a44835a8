package offline

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// A survey reads all of a store that may be damaged, with the scanner and the rules that Open uses.
//
// It does not stop at damage, as Open does, and it does not guess. A frame that
// is lost may have deleted or overwritten any entry before it, so those entries
// are in doubt unless a later checkpoint lists them.

// Unknown as the end of a range stands for the end of a log that is not known.
const Unknown = logstate.Unknown

// Damage is one damaged place.
type Damage struct {
	Place
	// Unreadable are the live entries that are gone with it. Doubtful ones can be
	// read, but what is gone may have deleted them.
	Unreadable List[Range] `json:"unreadable"`
	Doubtful   List[Range] `json:"doubtful"`
}

// Place says what is wrong where.
type Place struct {
	File    string `json:"file"` // without the directory
	Offset  int64  `json:"offset"`
	Problem string `json:"problem"`

	salt   uint64 // tells apart the segments that one file holds in turn
	absent bool   // the whole segment is gone, as a dead one is in time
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

// Survey is what reading all of a store's files adds to its Source. That has the marks, the
// entries and the keys as far as they can be read.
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
	// SomeKeysLost is true if the values file is damaged. Only the keys whose newest value is known are left.
	SomeKeysLost bool
	// Keys are those of the small files, and so include the term.
	Keys map[string][]byte

	dir      segment.Dir
	values   meta.Salvaged
	spans    spans
	segments []*scanned // oldest first
}

const (
	// maxLooks bounds the surveys of a store whose writer keeps freeing files.
	maxLooks       = 6
	maxMappedBytes = 256 << 20
)

// surveyStore makes s go on with what a survey of its store finds. It reads every frame of every
// live segment, writes nothing and takes no lock. It keeps 24 bytes for each record.
//
// A running writer may recycle a segment under it. That segment is dead in any
// later survey, so beside a writer damage counts only once it is seen twice.
func surveyStore(ctx context.Context, s *Source) error {
	if err := s.checkIsStore(); err != nil {
		return err
	}
	opened, err := storedir.Open(s.FS, s.Path)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, opened)
	dir := segment.Dir{FS: opened, Path: s.Path, Mappings: vfs.NewMapCache(opened, maxMappedBytes)}
	progress := s.stage("reading the log")
	seen := map[Place]bool{}
	isNew := func(d *Damage) bool { return d != nil && !seen[d.Place] }
	for looks := 1; ; looks++ {
		r := surveyor{Survey: &Survey{Keys: map[string][]byte{}, dir: dir}, into: s, ctx: ctx, progress: progress}
		r.read()
		settled := r.err != nil || !slices.ContainsFunc(r.Damage, isNew) || !r.writerMoved()
		if !settled && looks == maxLooks {
			r.Damage = slices.DeleteFunc(r.Damage, isNew)
			r.spans.all = slices.DeleteFunc(r.spans.all, func(sp span) bool { return isNew(sp.cause) })
		}
		if settled || looks == maxLooks {
			r.finish()
			return r.err
		}
		for _, d := range r.Damage {
			seen[d.Place] = true
		}
	}
}

// finish makes the survey the reader of its Source.
func (r *surveyor) finish() {
	s, src := r.Survey, r.into
	corrections, err := meta.ReadCorrections(r.dir.FS, r.dir.Path, r.ID)
	r.failed(err)
	src.Format, src.Survey, src.store, src.state = StoreFormat, s, nil, nil
	src.Bounds, src.Entries, src.terms = Range{}, 0, s.spans.terms()
	for sp := range s.spans.readable(WholeLog) {
		if src.Entries == 0 {
			src.Bounds.First = sp.First
		}
		src.Bounds.Last, src.Entries = sp.Last, src.Entries+uint64(len(sp.slots()))
	}
	src.eachKey = func(visit keyVisitor) error { return s.values.EachKey(s.Keys, visit) }
	src.eachEntry = func(from uint64, visit func(Entry) error) error {
		var window segment.Window
		var entry raft.Log
		for sp := range s.spans.readable(Range{First: from, Last: Unknown}) {
			for _, slot := range sp.slots() {
				if !window.Read(sp.in.Segment, slot, &entry) {
					if err := sp.in.Read(slot, &entry); err != nil { // which says what is wrong
						return err
					}
				}
				if err := visit(Entry{&entry, corrections.Real(time.Unix(0, slot.Clock)), sp.cause != nil}); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// Run is a stretch of the log without a gap.
type Run struct {
	Range
	Sound bool // its entries are provably live, and check out
}

// Runs returns the log in order, with neighbours of one kind joined.
func (s *Survey) Runs() (runs []Run) {
	for _, sp := range s.spans.all {
		n := len(runs) - 1
		if n >= 0 && runs[n].Last+1 == sp.First && runs[n].Sound == (sp.cause == nil) {
			runs[n].Last = sp.Last
		} else {
			runs = append(runs, Run{Range: sp.Range, Sound: sp.cause == nil})
		}
	}
	return runs
}

// Segments lists the segments that were read, oldest first. Their extents are the
// readable entries.
func (s *Survey) Segments() (segments []ondisk.Segment) {
	extents := map[*scanned][]format.ExtentRef{}
	for sp := range s.spans.readable(WholeLog) {
		extent := format.ExtentRef{Slot: sp.slot, Count: uint32(len(sp.slots())), First: sp.First, Last: sp.Last}
		extents[sp.in] = append(extents[sp.in], extent)
	}
	for _, seg := range s.segments {
		if seg.fileSize > 0 || len(seg.damage) > 0 {
			segments = append(segments,
				ondisk.Segment{SegmentRef: seg.ref, Size: seg.fileSize, Active: seg.active, Extents: extents[seg]})
		}
	}
	return segments
}

// presentTerm reads the term again, or returns zero. Since the survey, a running node may
// have reached a later one and taken a snapshot in it.
func (s *Survey) presentTerm() uint64 {
	files, err := meta.Read(s.dir.FS, s.dir.Path)
	if err != nil {
		return 0
	}
	term, _ := files.Get(format.TermKey)
	return format.Number(term)
}

// IsDamage reports whether err says that a file is damaged or that the disk cannot
// read it.
func IsDamage(err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Op == "read" || errors.Is(err, errs.ErrCorrupt)
}
