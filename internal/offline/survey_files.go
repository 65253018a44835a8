package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// surveyor makes one survey.
type surveyor struct {
	*Survey
	into *Source // takes the summary, the holds, the flags and the key ring
	ctx  context.Context
	// err is the first failure that is no damage. Nothing that is found after it counts.
	err error

	end     format.LogEnd // as the meta file had it at the start
	files   storedir.Files
	headers []format.SegmentHeader // of this store's segments, oldest first

	progress    Progress
	done, total int64
}

const (
	ofAnotherStore = "it belongs to another store"
	fileMissing    = "the file is missing"
)

func (r *surveyor) read() {
	r.into.Summary, r.into.Holds, r.into.Flags, r.into.KeyRing = logstate.Summary{}, nil, 0, nil
	r.files, r.err = storedir.List(r.dir.FS, r.dir.Path)
	r.OtherFiles, r.RaftWAL = r.files.Others, r.files.RaftWAL()
	r.identify()
	r.readSmallFiles()
	r.checkMetaIsCurrent()
	r.readLog()
	r.listDamage()
}

// failed reports whether there is an error. One that says something about the reader, such as a
// lack of permission, must never be taken for damage, and so becomes the survey's.
func (r *surveyor) failed(err error) bool {
	if !IsDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		r.err = cmp.Or(r.err, err)
	}
	return err != nil
}

func (r *surveyor) report(place Place) *Damage {
	d := &Damage{Place: place}
	r.Damage = append(r.Damage, d)
	return d
}

// identify reads the headers, and takes the store's ID to be the one that most of its files carry.
func (r *surveyor) identify() {
	votes := map[uint64]int{}
	vote := func(id uint64) {
		votes[id]++
		if votes[id] > votes[r.ID] {
			r.ID = id
		}
	}
	for _, name := range []string{format.MetaName, format.KeysName, format.HistoryName} {
		image, problem := r.readImage(name)
		if problem == "" {
			vote(image.Store)
		}
	}
	// A directory may happen to have a file of such a name. A repair would set it aside and make a store there.
	if len(votes)+len(r.files.Segments)+len(r.files.Indexes) == 0 && (r.lacks(format.MetaName) || r.lacks(format.KeysName)) {
		r.failed(fmt.Errorf("%s is %w: no file in it checks out as one of a store's", r.dir.Path, errs.ErrNotStore))
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Segments)) {
		r.total += r.files.Segments[number]
		header, err := r.dir.ReadHeader(number)
		if !r.failed(err) && header.File == number {
			r.headers = append(r.headers, header)
			vote(header.Store)
		}
	}
	slices.SortStableFunc(r.headers, func(a, b format.SegmentHeader) int { return cmp.Compare(a.Seq, b.Seq) })
	r.headers = slices.DeleteFunc(r.headers, func(header format.SegmentHeader) bool {
		if header.Store != r.ID {
			r.report(Place{File: header.File.SegmentName(), Problem: ofAnotherStore})
		}
		return header.Store != r.ID
	})
}

// checkMetaIsCurrent looks for signs that the meta file is an old copy.
func (r *surveyor) checkMetaIsCurrent() {
	var newer string
	name, at := r.end.File.SegmentName(), r.end.Flushed.Offset
	_, _, noFrame := format.DecodeFrameHeader(r.peek(name, at, format.FrameHeaderSize), format.Seed(r.end.Salt, at))
	if (segment.Sign{PastEnd: noFrame == nil}).Outdates(r.end) {
		newer = name
	}
	if (segment.Sign{Seq: r.into.History.Changed.Seq, Used: true}).Outdates(r.end) {
		newer = format.HistoryName
	}
	for _, header := range r.headers {
		stale, err := r.dir.Segment(header).Outdates(r.end)
		r.failed(err)
		if stale {
			newer = header.File.SegmentName()
		}
	}
	if newer != "" && !r.VoteLost {
		r.report(Place{File: format.MetaName, Problem: "it is older than " + newer, salt: r.end.Salt})
		r.VoteLost = true
	}
}

// listDamage adds the damage in the segments that still matter. One with no live
// entry is about to be recycled, or has been.
func (r *surveyor) listDamage() {
	r.spans.charge()
	live := map[*scanned]bool{}
	for _, sp := range r.spans.all {
		live[sp.in] = true
	}
	costs := func(d *Damage) bool { return len(d.Unreadable)+len(d.Doubtful) > 0 }
	slices.SortStableFunc(r.segments, func(a, b *scanned) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, seg := range r.segments {
		if !seg.active && !live[seg] && !slices.ContainsFunc(seg.damage, costs) {
			seg.damage = nil
		}
		if len(seg.damage) > 0 {
			// A file of another store is listed already, without what it costs.
			listed := func(d *Damage) bool { return d.Place == Place{File: seg.File.SegmentName(), Problem: ofAnotherStore} }
			r.Damage = append(slices.DeleteFunc(r.Damage, listed), seg.damage...)
		}
	}
}

func (r *surveyor) path(name string) string { return filepath.Join(r.dir.Path, name) }

func (r *surveyor) lacks(name string) bool {
	_, err := r.dir.FS.Stat(r.path(name))
	return errors.Is(err, fs.ErrNotExist)
}

// peek returns as much of size bytes of a file as can be read.
func (r *surveyor) peek(name string, offset int64, size int) []byte {
	file, err := r.dir.FS.Open(r.path(name), vfs.Read)
	if r.failed(err) {
		return nil
	}
	defer file.Close()
	b := make([]byte, size)
	n, _ := file.ReadAt(b, offset)
	return b[:n]
}
