package journal

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// A reader loads the visible state, which is immutable, and reads through it without
// a lock. The state's files may be freed meanwhile. A short read then starts again
// on the newer state (Try), and a long one prevents it (Pin).
//
// Invariants:
//
//   - P1. A file is unmapped or reused only when no read of it is in progress.
//   - P2. A pinned state gives the entries that it had when it was pinned, or an
//     error. In the process that writes, its files are not freed.

// Reader reads a log. Journal and ReadOnly each embed one and keep its state current.
type Reader struct {
	config  Config
	dir     segment.Dir
	meta    atomic.Pointer[meta.Files]
	visible atomic.Pointer[logstate.State]
	// readOnly is set if a writer in another process may be changing the files.
	readOnly     *ReadOnly
	corruptReads atomic.Uint64

	pins struct {
		sync.Mutex
		held []*Pin
	}
}

func (r *Reader) init(config Config) {
	r.config = config
	r.dir = segment.Dir{FS: config.FS, Path: config.Dir, Mappings: vfs.NewMapCache(config.FS, config.MaxMappedBytes)}
}

// Visible is the log that readers see.
func (r *Reader) Visible() *logstate.State { return r.visible.Load() }

// Meta has the stable keys and the holds.
func (r *Reader) Meta() *meta.Files { return r.meta.Load() }

// Path is the store's directory.
func (r *Reader) Path() string { return r.dir.Path }

// CommitIndex returns raft's commit index as stored with the latest batch, or the last
// index if that is lower.
func (r *Reader) CommitIndex() uint64 {
	state := r.Visible()
	return min(state.Commit, state.Log.Last())
}

// Node returns what a pinned state and the present term say about the node. Beside a running
// raft, list the snapshots after the pin and before this call, so that they are ahead of
// the log and behind the term.
func (r *Reader) Node(state *logstate.State) (logstate.Node, error) {
	node, err := state.Node()
	if err != nil {
		return node, err
	}
	term, err := r.Meta().Get(format.TermKey)
	if errors.Is(err, errs.ErrKeyNotFound) {
		return node, nil
	}
	node.Term, node.HasTerm = format.Number(term), len(term) == format.NumberSize
	return node, err
}

// CorruptReads counts the reads that found damage.
func (r *Reader) CorruptReads() uint64 { return r.corruptReads.Load() }

// Closed returns errs.ErrClosed once the store has begun to close.
func (r *Reader) Closed() error {
	if r.config.Life.Err() != nil {
		return errs.ErrClosed
	}
	return nil
}

// Read sets entry to the one at index, or gives raft.ErrLogNotFound.
func (r *Reader) Read(index uint64, entry *raft.Log) error {
	if r.Visible().Log.QuickRead(index, entry) {
		return nil
	}
	return r.Try(func(s *logstate.State) error {
		_, err := s.Read(index, entry)
		return err
	})
}

// Try runs read on the visible state, and again on a newer one for as long as it
// fails only because its files were freed under it.
func (r *Reader) Try(read func(*logstate.State) error) error {
	for r.Closed() == nil {
		s := r.Visible()
		err := read(s)
		if errors.Is(err, errs.ErrCorrupt) && r.readOnly != nil {
			err = r.readOnly.confirmDamage(s, err, read)
		}
		if errors.Is(err, errs.ErrCorrupt) {
			r.corruptReads.Add(1)
		}
		if !errors.Is(err, vfs.ErrRetired) {
			return err
		}
	}
	return errs.ErrClosed
}

// Pin is a state of the log that stays readable until Release, whatever is deleted
// or overwritten meanwhile. Beside a writer in another process, which knows nothing
// of pins, reading it can give errs.ErrChanged instead.
type Pin struct {
	*logstate.State
	reader *Reader
}

// Pin pins the visible state. It keeps the space of that state's entries in use.
func (r *Reader) Pin() *Pin {
	r.pins.Lock()
	defer r.pins.Unlock()
	pin := &Pin{State: r.Visible(), reader: r}
	r.pins.held = append(r.pins.held, pin)
	return pin
}

// Release lets the next cleaning pass free what only this pin kept.
func (p *Pin) Release() {
	pins := &p.reader.pins
	pins.Lock()
	defer pins.Unlock()
	pins.held = slices.DeleteFunc(pins.held, func(other *Pin) bool { return other == p })
}

func (r *Reader) pinned(table *index.Table) bool {
	r.pins.Lock()
	defer r.pins.Unlock()
	return slices.ContainsFunc(r.pins.held, func(p *Pin) bool { return p.Log.Live(table) > 0 })
}
