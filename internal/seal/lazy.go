package seal

import (
	"math"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// LazyOpener is the Opener of a reader that found the store plain. A writer in another process
// may turn encryption on at any time, so it asks for the ring when it meets bytes that look
// sealed. If there is still none, they are plain (E1).
type LazyOpener struct {
	Keys    Wrapper                // may be nil
	KeyRing func() ([]byte, error) // reads the ring from the disk, and gives nil for none

	sealer atomic.Pointer[Sealer]
}

// OpenEntry is as for a Sealer.
func (l *LazyOpener) OpenEntry(entry *raft.Log) error {
	s, err := l.sealerFor(entry.Data)
	if s == nil {
		return err
	}
	return s.OpenEntry(entry)
}

// OpenValue is as for a Sealer.
func (l *LazyOpener) OpenValue(key string, stored []byte) ([]byte, error) {
	s, err := l.sealerFor(stored)
	switch {
	case err != nil:
		return nil, err
	case s == nil:
		return stored, nil
	}
	return s.OpenValue(key, stored)
}

// sealerFor returns nil if stored is plain.
func (l *LazyOpener) sealerFor(stored []byte) (*Sealer, error) {
	if !LooksSealed(stored) {
		return nil, nil
	}
	if s := l.sealer.Load(); s != nil {
		return s, nil
	}
	encoded, err := l.KeyRing()
	if err != nil || encoded == nil {
		return nil, err
	}
	s, err := Unlock(encoded, l.Keys)
	if err != nil {
		return nil, err
	}
	// The reader may still see the log as it was before the writer purged it.
	s = s.Allowing(true, math.MaxUint64)
	l.sealer.Store(s)
	return s, nil
}
