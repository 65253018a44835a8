package journal

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// unused lists the files that hold no segment of the log, and the reserves.
func (r *recovery) unused() (files []allocator.File) {
	for _, number := range slices.Sorted(maps.Keys(r.files.Segments)) {
		if r.tables[number] == nil || number.IsReserve() {
			files = append(files, allocator.File{Number: number, Size: r.files.Segments[number]})
		}
	}
	return files
}

// checkMeta looks for signs that the meta file is an old copy, which would make
// the log seem shorter than it is.
func (r *recovery) checkMeta() error {
	if r.known.Clean && r.state.Active != nil {
		seg := r.state.Active.Segment
		continues, err := seg.Continues(r.tail)
		if err != nil {
			return err
		}
		if (segment.Sign{PastEnd: continues}).Outdates(r.known) {
			return r.staleMeta(seg.File.SegmentName())
		}
	}
	return r.checkUnused()
}

// checkUnused makes sure that recycling the unused files destroys nothing. One may
// hold a roll that a crash interrupted. A segment that went further than that
// shows that the meta file is an old copy.
func (r *recovery) checkUnused() error {
	for _, file := range r.unused() {
		if file.Size == 0 {
			continue // a crash may have come before it was given to the store's owner
		}
		header, err := r.dir.ReadHeader(file.Number)
		if errors.Is(err, errs.ErrCorrupt) {
			continue
		}
		if err != nil {
			return err
		}
		if header.Store != r.id {
			return errs.Corrupt(filepath.Join(r.dir.Path, file.Number.SegmentName()), 0, "it belongs to another store")
		}
		stale := segment.Sign{Seq: header.Seq}.Outdates(r.known)
		if header.File == file.Number { // else only the header can be read
			stale, err = r.dir.Segment(header).Outdates(r.known)
		}
		if err != nil {
			return err
		}
		if stale {
			return r.staleMeta(file.Number.SegmentName())
		}
	}
	return nil
}

func (r *recovery) staleMeta(newer string) error {
	return errs.Corrupt(filepath.Join(r.dir.Path, format.MetaName), 0, fmt.Sprintf("it is older than %s", newer))
}

// removeLeftovers removes half-made small files, half-removed files, and the index
// files that no table reads.
func (r *recovery) removeLeftovers() error {
	names := slices.Concat(r.files.Temporary, r.files.Removed)
	for _, number := range slices.Sorted(maps.Keys(r.files.Indexes)) {
		if table := r.tables[number]; table == nil || table.DiskBytes() == table.Segment.Size {
			names = append(names, number.IndexName())
		}
	}
	return discardAll(r.dir, names)
}

// FlushRemovals makes sure that no file with entries that was removed so far can come back.
// It tries again with the half-removed ones that Open found. Calls are made one at a time.
func (j *Journal) FlushRemovals() error {
	if len(j.halfRemoved) > 0 {
		err := errors.Join(discardAll(j.dir, j.halfRemoved), j.dir.FS.SyncDir(j.dir.Path, format.FlushErase))
		if err != nil {
			return errors.Join(err, j.Allocator.FlushRemovals())
		}
		j.halfRemoved = nil
	}
	return j.Allocator.FlushRemovals()
}

func discardAll(dir segment.Dir, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, vfs.Discard(dir.FS, filepath.Join(dir.Path, name)))
	}
	return err
}

// noteLeftover logs that a file which holds no live entry could not be removed. Nothing
// reads it, so that stops nothing, and the next Open tries again.
func (j *Journal) noteLeftover(err error) {
	if err != nil {
		j.config.Logger.Warn("a file that is no longer needed could not be removed", "error", err)
	}
}
