package journal

import (
	"errors"
	"time"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Open recovers the log that files point at, and prepares it for writing. The
// caller has the directory's lock, and closes files after the journal.
func Open(config Config, files *meta.Files, limits allocator.Limits) (*Journal, error) {
	j := &Journal{nonce: config.Random()}
	j.init(config)
	j.meta.Store(files)
	files.MapWith(j.dir.Mappings)
	j.write.mu, j.flusher.done.L = vfs.NewFairMutex(), &j.flusher.mu
	j.indexer = vfs.NewTask(j.SaveIndexes)

	corrections, err := files.Corrections()
	if err != nil {
		return nil, err
	}
	found, err := readLog(j.dir, files, j.indexer.Kick)
	if err != nil {
		return nil, err
	}
	head := &written{State: *found.state}
	j.write.confdb, j.write.gapped = found.confdb, found.gapped
	j.head.Store(head)
	j.visible.Store(&head.State)
	if err := j.resume(found, head); err != nil {
		return nil, errors.Join(err, j.release())
	}
	if errs.CheckInvariants {
		head.Check()
		errs.Require(!head.End.Before(files.End().Flushed), "V2")
	}

	j.Allocator = allocator.New(config.Config, limits, found.unused(), found.files.LastNumber)
	j.flusher.durable, j.clock.last = head.End, config.Now()
	j.clock.nanos = max(head.Clock, j.clock.last.UnixNano())
	j.corrector = corrector{saved: corrections, opened: max(head.Clock+1, j.clock.nanos)}
	j.lastAppend.Store(j.Now())
	j.staged.Store(head.Commit)
	j.dir.Mappings.Spare.Keep(config.FS)
	return j, nil
}

// Start lets the journal work in the background: it saves index files and prepares spares. Unless
// flushAfter is zero, it also leaves no write unflushed for longer than that.
func (j *Journal) Start(flushAfter time.Duration) {
	j.write.mu.Lock()
	defer j.write.mu.Unlock()
	j.indexer.Start()
	j.Allocator.Start()
	j.flusher.after = flushAfter
	if j.frames.Load() > 0 {
		j.startTimerLocked()
	}
}

// resume gives head its writer, and makes durable all that recovery found (V4).
func (j *Journal) resume(found *recovery, head *written) (err error) {
	if err := found.checkMeta(); err != nil {
		return err
	}
	if head.Active != nil {
		head.writer, err = head.Active.Segment.Resume(found.tail, j.config.Mode, !j.config.Lazy, j.nonce)
		if err != nil {
			return err
		}
		head.writer.Map()
	}
	if torn := found.tail.Torn; torn != nil {
		j.droppedTail = torn.Dropped
		if torn.Dropped > 0 {
			j.config.Logger.Warn("dropped a write that a crash left unfinished",
				"file", head.Active.Segment.Path, "offset", found.tail.End, "bytes", torn.Dropped)
		}
		if err := j.Meta().UpdateEnd(func(end *format.LogEnd) { end.Flushed, end.Residue = head.End, true }); err != nil {
			return err
		}
	}
	if err := found.confdb.Resume(); err != nil {
		return err
	}
	if !found.known.Clean {
		if err := found.confdb.Level(); err != nil {
			return err
		}
	}
	if found.lostHistory {
		if err := found.confdb.Save(head.History); err != nil {
			return err
		}
	}
	j.halfRemoved = found.files.Removed
	j.noteLeftover(found.removeLeftovers())
	return nil
}
