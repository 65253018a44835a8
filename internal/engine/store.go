// Package engine is one open store. It wires the parts together, and opens, verifies
// and closes them. It takes the file layer and the clock as arguments, so the tools
// and the simulators open stores here. It has no lock of its own.
package engine

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/cleaner"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/replication"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/seal"
)

// Store is an open store. lowtide.Store is defined as this type, so the tools and the
// tests reach the parts by converting the pointer: (*engine.Store)(store).
type Store struct {
	log      *journal.Reader
	kind     kind
	dir      io.Closer // the open directory, with its lock if the store writes
	path     string
	logger   hclog.Logger
	metrics  metrics.Reporter
	freeDisk func() (int64, error)
	patrol   patrol
	halt     func(error) // nil for the real thing

	// opener is nil if reads give the stored form: in a plain store that is open for
	// writing, and in a Keyless one.
	opener func() seal.Opener
	// ringAtOpen is the key ring that a read-only store found.
	ringAtOpen []byte
	// lastAtOpen is the last index that a writable store found.
	lastAtOpen uint64

	life    context.Context // ends when Close begins
	endLife context.CancelFunc
	closing sync.Once
}

// kind is a *Writer or a *journal.ReadOnly.
type kind interface {
	Space() journal.Space
	io.Closer
}

// Log reads the entries in their stored form, and leads to the stable keys and the holds.
func (s *Store) Log() *journal.Reader { return s.log }

// Space does no I/O.
func (s *Store) Space() journal.Space { return s.kind.Space() }

// Metrics reports under the store's name.
func (s *Store) Metrics() metrics.Reporter { return s.metrics }

// Logger is where the store's warnings and errors go.
func (s *Store) Logger() hclog.Logger { return s.logger }

// Done is closed when Close begins.
func (s *Store) Done() <-chan struct{} { return s.life.Done() }

// Writer returns the parts that write, or nil for a read-only store. The error says
// why the store takes no write now.
func (s *Store) Writer() (*Writer, error) {
	if w, ok := s.kind.(*Writer); ok {
		return w, w.Journal.Writable()
	}
	if err := s.log.Closed(); err != nil {
		return nil, err
	}
	return nil, errs.ErrReadOnly
}

// Close may run beside other calls. Closing again does nothing.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		s.endLife()
		s.patrol.running.Wait()
		err = errors.Join(s.kind.Close(), s.dir.Close()) // the lock goes last
	})
	return err
}

// Segment describes one segment.
type Segment struct {
	format.SegmentRef
	Size    int64 // of the file
	Active  bool
	Extents []format.ExtentRef // its live entries
}

// Segments lists the segments, oldest first.
func (s *Store) Segments() (segments []Segment) {
	state, extents := s.log.Visible(), map[*index.Table][]format.ExtentRef{}
	for e := range state.Log.All() {
		extents[e.Table] = append(extents[e.Table], e.Ref())
	}
	for _, table := range state.Tables {
		segments = append(segments, Segment{table.Ref(), table.Segment.Size, table == state.Active, extents[table]})
	}
	return segments
}

// Writer is the parts of a store that is open for writing.
type Writer struct {
	Journal     *journal.Journal
	Replication *replication.Node
	Retention   *retention.Keeper
	Cleaner     *cleaner.Cleaner

	sealer atomic.Pointer[seal.Sealer] // nil if nothing is sealed
}

// Space does no I/O.
func (w *Writer) Space() journal.Space { return w.Journal.Space() }

// Close is for Store.Close alone.
func (w *Writer) Close() error {
	w.Cleaner.Stop()
	return errors.Join(w.Journal.Close(), w.Journal.Meta().Close())
}
