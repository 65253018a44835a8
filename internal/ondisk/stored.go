package ondisk

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
)

// Stored is a store's contents in the form in which they are stored: what is sealed stays
// sealed, whether or not the store has its key. To build a store from it, with no key:
//
//	copy, err := Create(fsys, path, 0, nil)
//	copy.Adopt(stored.Flags, stored.KeyRing) // first
//	copy.AppendAt(entries, time)          // what stored.Walk gave
//	copy.SetKeys(pairs)                   // what stored.EachKey gave
//	copy.Close()
//
// A seal covers the entry's index, term, type and AppendedAt, or the value's key, so those
// must arrive unchanged. It adds format.SealOverhead bytes, also beyond the usual limits.
// Membership entries, the term and the vote are never sealed, and can be added or changed.
type Stored struct {
	// Pin is the log. The caller releases it.
	*journal.Pin
	// KeyRing has the data keys. It is nil if the store is not encrypted.
	KeyRing []byte
	Flags   format.Flags

	store *Store
}

// Stored returns the store's contents as they are now.
func (s *Store) Stored() (*Stored, error) {
	// The ring is taken before the log. One that is stored in between may refuse plain entries,
	// or lack an older data key, and the pinned log may still need that.
	ring := s.ringAtOpen
	if s.Journal != nil {
		ring = s.Log.Meta().KeyRing()
	}
	stored := &Stored{Pin: s.Log.Pin(), KeyRing: ring, Flags: s.Log.Meta().Flags().Carried(), store: s}
	if err := stored.checkRing(); err != nil {
		stored.Release()
		return nil, err
	}
	return stored, nil
}

// Stream is Pin.Stream for raft's log, and also follows the entries that a writer in another process
// moves, as it does all of them when it encrypts. If its log still has the last pinned entry in the
// same term, raft guarantees that the entries before that are the same too.
func (s *Stored) Stream(from uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	var last raft.Log
	if _, err := s.Read(s.Log.Last(), &last); err != nil {
		return s.Pin.Stream(from, visit)
	}
	for pin := s.Pin; ; {
		var stop error
		err := pin.Stream(from, func(entry *raft.Log, stored time.Time) error {
			isLast := entry.Index == last.Index
			from, stop = entry.Index+1, visit(entry, stored)
			if isLast {
				stop = cmp.Or(stop, errLastEntry)
			}
			return stop
		})
		if errors.Is(stop, errLastEntry) {
			return nil
		}
		if stop != nil || !errors.Is(err, errs.ErrChanged) {
			return cmp.Or(stop, err)
		}
		later := s.laterPin(from, &last)
		if later == nil || later.State == pin.State {
			return err
		}
		pin = later
	}
}

// errLastEntry ends a Stream of a later log, which goes on.
var errLastEntry = errors.New("that was the last pinned entry")

// laterPin returns the present log if it has the pinned entries from from on, or else nil.
func (s *Stored) laterPin(from uint64, last *raft.Log) *journal.Pin {
	var now raft.Log
	var checked *logstate.State
	err := s.store.Log.Try(func(state *logstate.State) (err error) {
		checked = state
		_, err = state.Read(last.Index, &now)
		return err
	})
	pin := s.store.Log.Pin()
	pin.Release() // it binds no other process
	if err != nil || pin.State != checked || now.Term != last.Term ||
		pin.Marks.Barrier != s.Marks.Barrier || pin.Log.First() > max(from, s.Log.First()) {
		return nil
	}
	return pin
}

// EachKey visits the stable keys in order, with few values in memory at a time. They are
// not pinned: each has a value that it had at some time since the store was opened.
func (s *Stored) EachKey(visit func(key string, value []byte) error) error {
	if err := s.store.Log.Meta().EachKey(visit); err != nil {
		return err
	}
	return s.checkRing()
}

// checkRing fails if what has been read may be sealed under a ring that s lacks.
func (s *Stored) checkRing() error {
	if s.store.Journal != nil {
		return nil
	}
	ring, err := s.store.Log.Meta().CurrentKeyRing()
	if err != nil {
		return err
	}
	if (ring == nil) != (s.KeyRing == nil) || format.RingGeneration(ring) != format.RingGeneration(s.KeyRing) {
		return errNewDataKey{}
	}
	return nil
}

// errNewDataKey is an errs.ErrChanged, so that tools start again.
type errNewDataKey struct{}

func (errNewDataKey) Unwrap() error { return errs.ErrChanged }

func (errNewDataKey) Error() string {
	return "the running node has taken a new data key since the store was opened: open it again"
}

// Adopt gives an empty copy the flags and the ring of the store whose entries and values it
// will be given in their stored form. ring is empty if that store is not encrypted.
func (s *Store) Adopt(flags format.Flags, ring []byte) error {
	err := s.RaiseFlags(flags.Carried())
	if err != nil || len(ring) == 0 {
		return err
	}
	if _, err := seal.DecodeKeyRing(ring); err != nil {
		return fmt.Errorf("the key ring: %w", err)
	}
	return s.Journal.StopIfFailed(s.Log.Meta().SetKeyRing(ring))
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
	state, extents := s.Log.Visible(), map[*index.Table][]format.ExtentRef{}
	for e := range state.Log.All() {
		extents[e.Table] = append(extents[e.Table], e.Ref())
	}
	for _, table := range state.Tables {
		segments = append(segments, Segment{table.Ref(), table.Segment.Size, table == state.Active, extents[table]})
	}
	return segments
}
