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
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

const maxMappedBytes = 256 << 20

// surveyor makes one survey.
type surveyor struct {
	*Survey
	ctx context.Context
	dir segment.Dir

	end     format.LogEnd // as the meta file had it at the start
	files   storedir.Files
	headers []format.SegmentHeader // of this store's segments, oldest first

	progress    Progress
	done, total int64
}

func newSurveyor(ctx context.Context, fs vfs.FS, path string, progress Progress) *surveyor {
	return &surveyor{
		Survey: &Survey{Keys: map[string][]byte{}, values: meta.NoneSalvaged()}, ctx: ctx, progress: progress,
		dir: segment.Dir{FS: fs, Path: path, Mappings: vfs.NewMapCache(fs, maxMappedBytes)},
	}
}

func (r *surveyor) read() error {
	small, err := r.readSmallFiles()
	if err != nil {
		return err
	}
	if err := r.readHeaders(); err != nil {
		return err
	}
	if r.isNoStore(small) {
		return fmt.Errorf("%s is %w: no file in it checks out as one of a store's", r.dir.Path, errs.ErrNotStore)
	}
	r.identify(small)
	r.adopt(small)
	r.corrections, err = meta.ReadCorrections(r.dir.FS, r.dir.Path, r.ID)
	if isFatal(err) {
		return err
	}
	if err := r.checkMetaIsCurrent(); err != nil {
		return err
	}
	if err := r.readLog(); err != nil {
		return err
	}
	r.listDamage()
	r.OtherFiles, r.RaftWAL = r.files.Others, r.files.RaftWAL()
	return nil
}

func (r *surveyor) readHeaders() (err error) {
	if r.files, err = storedir.List(r.dir.FS, r.dir.Path); err != nil {
		return err
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Segments)) {
		r.total += r.files.Segments[number]
		header, err := r.dir.ReadHeader(number)
		if isFatal(err) {
			return err
		}
		if err == nil && header.File == number {
			r.headers = append(r.headers, header)
		}
	}
	slices.SortStableFunc(r.headers, func(a, b format.SegmentHeader) int { return cmp.Compare(a.Seq, b.Seq) })
	return nil
}

// IsDamage reports whether err says that a file is damaged or that the disk cannot
// read it.
func IsDamage(err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Op == "read" || errors.Is(err, errs.ErrCorrupt)
}

// isFatal reports whether err says something about the reader, such as a lack of
// permission, and not about the file. It must never be taken for damage.
func isFatal(err error) bool {
	return err != nil && !IsDamage(err) && !errors.Is(err, fs.ErrNotExist)
}

// isNoStore reports whether the directory only happens to have a file with the name
// of a small one, such as "conf". A repair would set it aside and make a store there.
func (r *surveyor) isNoStore(small smallFiles) bool {
	return len(small.ids())+len(r.files.Segments)+len(r.files.Indexes) == 0 &&
		(small.meta.problem == fileMissing || small.keys.problem == fileMissing)
}

// identify takes the store's ID to be the one that most of its files carry.
func (r *surveyor) identify(small smallFiles) {
	ids := small.ids()
	for _, header := range r.headers {
		ids = append(ids, header.Store)
	}
	votes := map[uint64]int{}
	for _, id := range ids {
		votes[id]++
		if votes[id] > votes[r.ID] {
			r.ID = id
		}
	}
	r.headers = slices.DeleteFunc(r.headers, func(header format.SegmentHeader) bool {
		if header.Store != r.ID {
			r.report(Place{File: header.File.SegmentName(), Problem: ofAnotherStore})
		}
		return header.Store != r.ID
	})
}

const (
	ofAnotherStore = "it belongs to another store"
	fileMissing    = "the file is missing"
)

func (r *surveyor) report(place Place) *Damage {
	d := &Damage{Place: place}
	r.Damage = append(r.Damage, d)
	return d
}

// checkMetaIsCurrent looks for signs that the meta file is an old copy.
func (r *surveyor) checkMetaIsCurrent() error {
	if r.VoteLost {
		return nil
	}
	var newer string
	name, at := r.end.File.SegmentName(), r.end.Flushed.Offset
	_, _, noFrame := format.DecodeFrameHeader(r.peek(name, at, format.FrameHeaderSize), format.Seed(r.end.Salt, at))
	if (segment.Sign{PastEnd: noFrame == nil}).Outdates(r.end) {
		newer = name
	}
	if (segment.Sign{Seq: r.History.Changed.Seq, Used: true}).Outdates(r.end) {
		newer = format.HistoryName
	}
	for _, header := range r.headers {
		stale, err := r.dir.Segment(header).Outdates(r.end)
		if isFatal(err) {
			return err
		}
		if stale {
			newer = header.File.SegmentName()
		}
	}
	if newer != "" {
		r.report(Place{File: format.MetaName, Problem: fmt.Sprintf("it is older than %s", newer), salt: r.end.Salt})
		r.VoteLost = true
	}
	return nil
}

// listDamage adds the damage in the segments that still matter. One with no live
// entry is about to be recycled, or has been.
func (r *surveyor) listDamage() {
	r.spans.charge()
	live := map[*scanned]bool{}
	for _, sp := range r.spans.all {
		live[sp.scanned] = true
	}
	var inSegments []*Damage
	costs := func(d *Damage) bool { return len(d.Unreadable)+len(d.Doubtful) > 0 }
	slices.SortStableFunc(r.segments, func(a, b *scanned) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, src := range r.segments {
		if !src.active && !live[src] && !slices.ContainsFunc(src.damage, costs) {
			src.damage = nil
		}
		if len(src.damage) > 0 {
			// A file of another store is listed already, without what it costs.
			r.Damage = slices.DeleteFunc(r.Damage,
				func(o *Damage) bool { return o.File == src.File.SegmentName() && o.Problem == ofAnotherStore })
			inSegments = append(inSegments, src.damage...)
		}
	}
	r.Damage = append(r.Damage, inSegments...)
}

func (r *surveyor) path(name string) string { return filepath.Join(r.dir.Path, name) }
