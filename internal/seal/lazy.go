package seal

import (
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
)

// LazyOpener is the Opener of a reader beside a writer in another process, which may turn
// encryption on, or take a new data key, at any time. So it asks for the ring again when it meets
// bytes that look sealed by a key that it lacks. If they are, the ring has that key by then (E1).
type LazyOpener struct {
	Keys    Wrapper                // may be nil
	KeyRing func() ([]byte, error) // reads the ring from the disk, and gives nil for none
	First   *Sealer                // of the ring that the reader found, or nil for none

	later atomic.Pointer[Sealer]
}

// OpenEntry is as for a Sealer.
func (l *LazyOpener) OpenEntry(entry *raft.Log) error {
	s, err := l.sealerFor(entry.Data)
	if err != nil {
		return err
	}
	return s.OpenEntry(entry)
}

// OpenValue is as for a Sealer.
func (l *LazyOpener) OpenValue(key string, stored []byte) ([]byte, error) {
	s, err := l.sealerFor(stored)
	if err != nil {
		return nil, err
	}
	return s.OpenValue(key, stored)
}

// sealerFor returns nil if stored is plain, and the store was too.
func (l *LazyOpener) sealerFor(stored []byte) (*Sealer, error) {
	if !LooksSealed(stored) || l.First != nil && l.First.Sealed(stored) {
		return l.First, nil
	}
	if s := l.later.Load(); s != nil && s.Sealed(stored) {
		return s, nil
	}
	encoded, err := l.KeyRing()
	if err != nil || encoded == nil {
		return l.First, err
	}
	ring, err := DecodeKeyRing(encoded)
	switch {
	case err != nil:
		return nil, errAltered
	case ring.Sealed(stored):
		s, err := Unlock(encoded, l.Keys)
		if err == nil {
			l.later.Store(s)
		}
		return s, err
	case ring.inFamily(stored) && (l.First == nil || !l.First.SealsAs(&ring)):
		return nil, errs.ErrChanged // the writer has had that key, and given it up
	}
	return l.First, nil
}
