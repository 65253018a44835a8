package lowtide

import (
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/segment"
)

// recovery is what the files say about the log.
type recovery struct {
	dir     segment.Dir
	id      uint64
	known   format.LogEnd
	files   storedir.Files
	rebuilt func() // for the tables

	view        *view
	tables      map[format.FileNumber]*index.Table
	tail        segment.Tail
	confdb      *confdb.DB
	lostHistory bool
}

// recover reads the log that the meta file points at, and writes nothing. It
// reads only the active segment, and after a clean close only its checkpoint.
func (s *Store) recover(files *meta.Files) (*recovery, error) {
	r := &recovery{
		dir: s.dir, id: files.ID(), known: files.End(), rebuilt: s.indexer.Kick,
		view: &view{}, tables: map[format.FileNumber]*index.Table{},
	}
	err := r.readHistory()
	if err == nil {
		r.files, err = storedir.List(s.dir.FS, s.dir.Path)
	}
	if err == nil && r.known.File != 0 {
		err = r.readLog()
	}
	if err == nil && r.lostHistory {
		err = r.rebuildHistory()
	}
	if err != nil {
		return nil, errors.Join(err, r.view.close())
	}
	return r, nil
}

func (r *recovery) readHistory() (err error) {
	var found bool
	if r.confdb, r.view.history, found, err = confdb.Read(r.dir.FS, r.dir.Path, r.id); err != nil {
		return err
	}
	r.lostHistory = !found
	// The history is saved only after the frames that made it are flushed.
	switch saved := r.view.history.Changed; {
	case saved.Seq > r.known.Flushed.Seq:
		return r.staleMeta(format.HistoryName)
	case r.known.Flushed.Before(saved):
		r.known.Flushed, r.known.Clean = saved, false
	}
	return nil
}

func (r *recovery) readLog() error {
	seg, err := r.activeSegment()
	if err != nil {
		return err
	}
	raw, err := seg.Checkpoint()
	if err != nil {
		return err
	}
	if err := r.restore(raw, seg.Path); err != nil {
		return err
	}
	r.view.searched = withGaps(r.view.log)
	if !r.known.Clean || !r.skipReplay(seg) {
		if err := r.replay(seg); err != nil {
			return err
		}
	}
	return r.checkFiles()
}

// activeSegment returns the segment that the meta file names.
func (r *recovery) activeSegment() (*segment.Segment, error) {
	header, err := r.dir.ReadHeader(r.known.File)
	if err != nil {
		return nil, err
	}
	header.Store, header.Salt, header.Seq, header.File = r.id, r.known.Salt, r.known.Flushed.Seq, r.known.File
	seg := r.dir.Segment(header) // its scans compare that with the file
	if size := r.files.Segments[seg.File]; size < seg.Size {
		return nil, errs.Corrupt(seg.Path, size, "the file is cut short")
	}
	return seg, nil
}

// restore sets the view to an encoded checkpoint from the given file.
func (r *recovery) restore(raw []byte, file string) error {
	cp, err := format.DecodeCheckpoint(raw)
	if err != nil {
		return errs.Corrupt(file, format.SegmentHeaderSize, "the checkpoint does not decode")
	}
	for _, ref := range cp.Segments {
		if r.tables[ref.File] == nil {
			header := format.SegmentHeader{Store: r.id, Salt: ref.Salt, Seq: ref.Seq, File: ref.File, Size: r.files.Segments[ref.File]}
			r.add(index.OpenTable(r.dir.Segment(header), ref, r.files.Indexes[ref.File], r.rebuilt))
		}
	}
	extents := make([]index.Extent, len(cp.Extents))
	for i, e := range cp.Extents {
		extents[i] = index.Extent{Table: r.tables[e.File], Slot: e.Slot, Count: e.Count, First: e.First, Last: e.Last, Clock: e.Clock}
	}
	v := r.view
	v.log, v.marks, v.clock, v.commit = index.NewMap(extents), cp.Marks, cp.Clock, cp.Commit
	r.lostHistory = r.lostHistory || v.history.Changed.Before(cp.History)
	return nil
}

func (r *recovery) add(table *index.Table) *index.Table {
	r.tables[table.Segment.File] = table
	r.view.tables = append(r.view.tables, table)
	return table
}

// skipReplay restores the state that Close saved, if it is intact.
func (r *recovery) skipReplay(seg *segment.Segment) bool {
	end := r.known.Flushed
	closing, ok := index.ReadClosing(seg, end.Offset)
	if !ok {
		return false
	}
	if _, err := format.DecodeCheckpoint(closing.Checkpoint); err != nil {
		return false
	}
	ref := format.SegmentRef{Length: end.Offset, Count: closing.Count, Residue: r.known.Residue}
	r.view.active = r.add(index.OpenTable(seg, ref, r.files.Indexes[seg.File], r.rebuilt))
	r.view.end, r.view.slots, r.tail = end, closing.Count, segment.Tail{End: end.Offset, Chain: closing.Chain}
	return r.restore(closing.Checkpoint, seg.Path) == nil
}

func (r *recovery) replay(seg *segment.Segment) (err error) {
	// After a crash, the bytes of a torn write may lie anywhere past the end.
	r.view.active = r.add(index.NewTable(seg, r.known.Residue || !r.known.Clean, r.rebuilt))
	if r.tail, err = seg.Replay(r.known, r.view.apply); err != nil {
		return err
	}
	// A writer in another process may have recycled the file meanwhile.
	return seg.CheckHeader()
}

// checkFiles confirms that the live entries have their files. Segments that
// died after the checkpoint may be gone.
func (r *recovery) checkFiles() (err error) {
	for e := range r.view.log.All() {
		seg := e.Table.Segment
		if _, exists := r.files.Segments[seg.File]; !exists {
			return errs.Entries(errs.Corrupt(seg.Path, 0, "the file is missing"), e.First, e.Last)
		}
		if seg.Size < e.Table.Ref().Length {
			return errs.Entries(errs.Corrupt(seg.Path, seg.Size, "the file is cut short"), e.First, e.Last)
		}
	}
	r.view.tables = slices.DeleteFunc(r.view.tables, func(table *index.Table) bool {
		_, exists := r.files.Segments[table.Segment.File]
		if !exists {
			delete(r.tables, table.Segment.File)
			err = errors.Join(err, table.Close()) // replay may have mapped its index file
		}
		return !exists
	})
	return err
}

// rebuildHistory collects the membership entries that the log still has.
func (r *recovery) rebuildHistory() error {
	history := confdb.History{Changed: r.view.end}
	for e := range r.view.log.All() {
		for n := range e.Count {
			var entry raft.Log
			slot, err := e.At(n)
			if err == nil {
				_, err = e.Read(slot.Index, &entry)
			}
			if err != nil {
				return err
			}
			history = history.With(&entry)
		}
	}
	r.view.history = history
	return nil
}
