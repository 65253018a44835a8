package journal

import (
	"slices"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Space is where a store's bytes are. Live and Dead are estimated from the mean
// size of each segment's entries.
type Space struct {
	Segments                int
	Disk, Live, Dead, Spare int64
	// Fixed is the size of the files that hold no entries.
	Fixed  int64
	Mapped int64
}

// Reclaimable is the most that cleaning could free.
func (s Space) Reclaimable() int64 { return s.Dead + s.Spare }

// Space does no I/O.
func (j *Journal) Space() Space { return j.measure(j.Head(), j.Allocator.Stats()) }

// FreeDisk returns the room on the store's disk. It may wait for the disk.
func (r *Reader) FreeDisk() (int64, error) {
	if err := r.Closed(); err != nil {
		return 0, err
	}
	return r.dir.FS.Free(r.dir.Path)
}

func (r *Reader) measure(s *logstate.State, unused allocator.Stats) Space {
	space := Space{Spare: unused.SpareBytes, Mapped: r.dir.Mappings.Bytes()}
	space.Fixed = r.Meta().Size() + confdb.FileSize + unused.ReserveBytes
	space.Disk = space.Fixed + space.Spare
	for _, table := range s.Tables {
		if table.Segment.File.IsReserve() {
			continue
		}
		space.Segments++
		space.Disk += table.DiskBytes()
		live := s.Log.Live(table)
		if s.IsDead(table) {
			space.Dead += table.DiskBytes()
		} else {
			space.Live += table.Ref().BytesOf(live)
			space.Dead += table.Weight(s.Records(table) - live)
		}
	}
	return space
}

// Recycle hands the files of dead segments to the allocator, except those that a
// pinned state still reads. Calls are made one at a time.
func (j *Journal) Recycle() error {
	if !j.Head().HasDead() {
		return nil
	}
	tx, err := j.Begin()
	if err != nil {
		return err
	}
	// If replay may still search a dead segment (see gapped), a roll ends that need.
	emptied := tx.State()
	if slices.ContainsFunc(j.write.gapped, emptied.IsDead) {
		err = tx.Roll(nil)
	}
	err = tx.Finish(err)
	// The frame that emptied a segment is on record before the file goes.
	// Otherwise damage to that frame would pass for a torn write, and leave a
	// checkpoint that lists a missing segment.
	if err == nil {
		err = j.Sync()
	}
	if err == nil {
		err = j.RecordFlush()
	}
	if err != nil {
		return err
	}

	// After Sync, readers see no live entry in these segments. So only a pin that is
	// held already can need one.
	dead := map[*index.Table]bool{}
	for _, table := range emptied.Tables {
		dead[table] = emptied.IsDead(table) && !j.pinned(table)
	}
	j.write.mu.Lock()
	next := *j.head.Load()
	next.Tables = slices.DeleteFunc(slices.Clone(next.Tables), func(table *index.Table) bool { return dead[table] })
	j.visible.CompareAndSwap(j.Head(), &next.State)
	j.head.Store(&next)
	j.write.mu.Unlock()

	for _, table := range emptied.Tables {
		if dead[table] {
			j.noteLeftover(table.Remove())
			j.Allocator.Release(table.Segment.File, table.Segment.Size)
		}
	}
	return nil
}
