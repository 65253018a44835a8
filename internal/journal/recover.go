package journal

import (
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/segment"
)

// Recovery reads the meta file, the checkpoint of the segment that it names, and the
// frames after that checkpoint. After a clean close the index file has the final
// state, and the frames are skipped. segment.Replay decides where the frames end.
//
// Invariants:
//
//   - V1. Reading the log writes nothing, so a store that is refused is left as it was.
//   - V2. The log ends no earlier than any witness says it was flushed: the meta
//     file, the history, or a later frame's header. A bad frame before that point
//     is damage. One after it is a torn write, and is dropped.
//   - V3. Every live entry has its file, at full length.
//   - V4. Before the first new frame is written, all that was found is durable and
//     nothing that was dropped can come back.

// recovery is what the files say about the log.
type recovery struct {
	dir     segment.Dir
	id      uint64
	known   format.LogEnd
	files   storedir.Files
	rebuilt func()

	state       *logstate.State
	gapped      []*index.Table // see Journal
	tables      map[format.FileNumber]*index.Table
	tail        segment.Tail
	confdb      *confdb.DB
	lostHistory bool
}

// readLog finds the log that the meta file points at. rebuilt is called whenever an
// index, now or later, has had to be rebuilt from its segment.
func readLog(dir segment.Dir, files *meta.Files, rebuilt func()) (*recovery, error) {
	r := &recovery{
		dir: dir, id: files.ID(), known: files.End(), rebuilt: rebuilt,
		state: &logstate.State{}, tables: map[format.FileNumber]*index.Table{},
	}
	err := r.readHistory()
	if err == nil {
		r.files, err = storedir.List(dir.FS, dir.Path)
	}
	if err == nil && r.known.File != 0 {
		err = r.readActive()
	}
	if err == nil && r.lostHistory {
		err = r.rebuildHistory()
	}
	if err != nil {
		return nil, errors.Join(err, closeTables(r.state))
	}
	return r, nil
}

func (r *recovery) readHistory() (err error) {
	var found bool
	r.confdb, r.state.History, found, err = confdb.Read(r.dir.FS, r.dir.Path, r.id)
	if err != nil {
		return err
	}
	r.lostHistory = !found
	// The history is saved only after the frames that made it are flushed.
	switch saved := r.state.History.Changed; {
	case segment.Sign{Seq: saved.Seq, Used: true}.Outdates(r.known):
		return r.staleMeta(format.HistoryName)
	case r.known.Flushed.Before(saved):
		r.known.Flushed, r.known.Clean = saved, false
	}
	return nil
}

func (r *recovery) readActive() error {
	seg, err := r.activeSegment()
	if err != nil {
		return err
	}
	raw, err := seg.Checkpoint()
	if err != nil {
		return err
	}
	cp, err := format.DecodeCheckpoint(raw)
	if err != nil {
		return errs.Corrupt(seg.Path, format.SegmentHeaderSize, "the checkpoint does not decode")
	}
	r.restore(cp)
	r.gapped = tablesWithGaps(&r.state.Log)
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

// restore sets the state to a checkpoint.
func (r *recovery) restore(cp format.Checkpoint) {
	for _, ref := range cp.Segments {
		if r.tables[ref.File] == nil {
			header := format.SegmentHeader{
				Store: r.id, Salt: ref.Salt, Seq: ref.Seq, File: ref.File, Size: r.files.Segments[ref.File],
			}
			r.add(index.OpenTable(r.dir.Segment(header), ref, r.files.Indexes[ref.File], r.rebuilt))
		}
	}
	extents := make([]index.Extent, len(cp.Extents))
	for i, e := range cp.Extents {
		extents[i] = index.Extent{
			Table: r.tables[e.File], Slot: e.Slot, Count: e.Count, First: e.First, Last: e.Last, Clock: e.Clock,
		}
	}
	s := r.state
	s.Log, s.Marks, s.Clock, s.Commit = index.NewMap(extents), cp.Marks, cp.Clock, cp.Commit
	r.lostHistory = r.lostHistory || s.History.Changed.Before(cp.History)
}

func (r *recovery) add(table *index.Table) *index.Table {
	r.tables[table.Segment.File] = table
	r.state.Tables = append(r.state.Tables, table)
	return table
}

// skipReplay restores the state that Close saved, if it is intact.
func (r *recovery) skipReplay(seg *segment.Segment) bool {
	end := r.known.Flushed
	closing, ok := index.ReadClosing(seg, end.Offset)
	if !ok {
		return false
	}
	cp, err := format.DecodeCheckpoint(closing.Checkpoint)
	if err != nil {
		return false
	}
	ref := format.SegmentRef{Length: end.Offset, Count: closing.Count, Residue: r.known.Residue}
	r.state.Active = r.add(index.OpenTable(seg, ref, r.files.Indexes[seg.File], r.rebuilt))
	r.state.End, r.state.ActiveRecords = end, closing.Count
	r.tail = segment.Tail{End: end.Offset, Chain: closing.Chain}
	r.restore(cp)
	return true
}

func (r *recovery) replay(seg *segment.Segment) (err error) {
	// After a crash, the bytes of a torn write may lie anywhere past the end.
	r.state.Active = r.add(index.NewTable(seg, r.known.Residue || !r.known.Clean, r.rebuilt))
	r.tail, err = seg.Replay(r.known, r.state.Apply)
	if err != nil {
		return err
	}
	// A writer in another process may have recycled the file meanwhile.
	return seg.CheckHeader()
}

// checkFiles confirms that the live entries have their files. Segments that
// died after the checkpoint may be gone.
func (r *recovery) checkFiles() (err error) {
	for e := range r.state.Log.All() {
		seg := e.Table.Segment
		if _, exists := r.files.Segments[seg.File]; !exists {
			return errs.Entries(errs.Corrupt(seg.Path, 0, "the file is missing"), e.First, e.Last)
		}
		if seg.Size < e.Table.Ref().Length {
			return errs.Entries(errs.Corrupt(seg.Path, seg.Size, "the file is cut short"), e.First, e.Last)
		}
	}
	r.state.Tables = slices.DeleteFunc(r.state.Tables, func(table *index.Table) bool {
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
	history := confdb.History{Changed: r.state.End}
	for e := range r.state.Log.All() {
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
	r.state.History = history
	return nil
}
