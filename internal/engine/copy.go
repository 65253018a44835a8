package engine

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
)

// Copy is a new store that a migration or a repair fills. Nothing depends on it
// before Close, so it flushes only then. It has no retention, which is for a log
// that raft uses, and no spares, which would have everything written twice.
type Copy struct {
	*Writer
	store *Store
}

// NewCopy starts a Copy at path. A segmentSize of zero is the default.
func NewCopy(path string, segmentSize int64, env Env) (*Copy, error) {
	store, err := Open(path, Options{SegmentSize: segmentSize, Sync: journal.SyncNever, Spares: -1, eager: true}, env)
	if err != nil {
		return nil, err
	}
	return &Copy{store.kind.(*Writer), store}, nil
}

// Encrypt makes an empty Copy seal what it is given, under a new data key.
func (c *Copy) Encrypt(keys seal.Wrapper) error {
	sealer, err := seal.NewSealer(keys)
	if err != nil {
		return err
	}
	return c.storeRing(sealer)
}

// Adopt gives an empty Copy the flags and the ring of the store whose entries and values it
// will be given in their stored form. ring is empty if that store is not encrypted.
func (c *Copy) Adopt(flags format.Flags, ring []byte) error {
	if err := c.RaiseFlags(flags.Carried()); err != nil || len(ring) == 0 {
		return err
	}
	if _, err := seal.DecodeRing(ring); err != nil {
		return fmt.Errorf("the key ring: %w", err)
	}
	return c.Journal.StopIfFailed(c.Journal.Meta().SetRing(ring))
}

// takesSealed reports whether w is given entries and values that are sealed already.
func (w *Writer) takesSealed() bool { return w.sealer.Load() == nil && w.Journal.Meta().Ring() != nil }

// AppendAt stores entries as of the given time, so that they keep their ages. The
// time is raised to that of the previous write, and capped at now.
func (w *Writer) AppendAt(entries []*raft.Log, stored time.Time) error {
	newBatch := logstate.NewBatch
	if w.takesSealed() {
		newBatch = logstate.NewSealedBatch
	}
	batch, err := newBatch(entries)
	if err != nil || len(entries) == 0 {
		return err
	}
	batch.NotAfter = int64(stored.Sub(time.Unix(0, 0))) // Sub saturates where UnixNano overflows
	return w.Seal(batch, w.Retention.Append)
}

// Close makes the copy durable.
func (c *Copy) Close() error { return c.store.Close() }
