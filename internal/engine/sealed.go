package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/seal"
)

// The life of a store's key ring, whose invariants are in package sealing:
//
//  1. Before a writable Open changes anything, it unwraps the data key or makes one, and
//     wraps it with the current key. The wrapper is not called again.
//  2. As its last step it stores the ring. A new ring allows what the store holds
//     already to be plain.
//  3. Purge seals that, removes the files that held it, and stores a ring that allows
//     nothing plain.

// unlock returns the Sealer of a stored ring.
func unlock(dir string, ring []byte, opts Options) (*seal.Sealer, error) {
	sealer, err := seal.Unlock(ring, opts.Keys)
	if errors.Is(err, seal.ErrTampered) {
		return nil, errs.Corrupt(filepath.Join(dir, format.MetaName), 0, "the key ring: "+err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return sealer, nil
}

// prepareSealer is step 1. It returns nil if nothing is to be sealed.
func prepareSealer(dir string, ring []byte, opts Options) (*seal.Sealer, error) {
	switch {
	case opts.Keyless || ring == nil && opts.Keys == nil:
		return nil, nil
	case ring == nil:
		return seal.NewSealer(opts.Keys)
	}
	sealer, err := unlock(dir, ring, opts)
	if err != nil {
		return nil, err
	}
	return sealer.Rewrapped(opts.Keys)
}

// allowPlain fits a new ring to what the store holds.
func (w *Writer) allowPlain(sealer *seal.Sealer) *seal.Sealer {
	head := w.Journal.Head()
	if head.Active == nil && w.Space().Spare == 0 && w.Journal.Meta().OnlyRaftKeys() {
		return sealer // nothing has ever been written
	}
	return sealer.Allowing(true, head.Log.Last())
}

// storeRing makes sealer's ring durable, and then the one in use.
func (w *Writer) storeRing(sealer *seal.Sealer) error {
	err := w.Journal.StopIfFailed(w.Journal.Meta().SetRing(sealer.Encoded()))
	if err == nil {
		w.sealer.Store(sealer)
	}
	return err
}

// openerForReading prepares a read-only store to open what is sealed.
func (s *Store) openerForReading(opts Options) error {
	s.ringAtOpen = s.log.Meta().Ring()
	var opener seal.Opener = &seal.Late{Keys: opts.Keys, Ring: s.log.Meta().CurrentRing}
	switch {
	case opts.Keyless:
		return nil
	case s.ringAtOpen != nil:
		sealer, err := unlock(s.path, s.ringAtOpen, opts)
		if err != nil {
			return err
		}
		opener = sealer
	}
	s.opener = func() seal.Opener { return opener }
	return nil
}

// Seal calls use with the stored form of batch, which use must not keep.
func (w *Writer) Seal(batch logstate.Batch, use func(logstate.Batch) error) error {
	sealer := w.sealer.Load()
	if sealer == nil {
		return use(batch)
	}
	batch, buffer, err := sealer.SealBatch(batch)
	if err != nil {
		return err
	}
	defer buffer.Release()
	return use(batch)
}

// Purge runs a cleaning pass that returns all the space it can, and does step 3 if that is
// still to be done. Whatever an interrupted call has sealed stays so.
func (w *Writer) Purge(ctx context.Context) error {
	sealer := w.sealer.Load()
	if err := w.Cleaner.Purge(ctx); err != nil || sealer == nil || !sealer.Mixed {
		return err
	}
	if err := w.Cleaner.Rewrite(ctx, sealer.PlainThrough, sealer.SealStored); err != nil {
		return err
	}
	if err := w.Journal.StopIfFailed(sealValues(ctx, w.Journal.Meta(), sealer)); err != nil {
		return err
	}
	if err := w.storeRing(sealer.Allowing(false, 0)); err != nil {
		return err
	}
	return w.Cleaner.Purge(ctx)
}

func sealValues(ctx context.Context, files *meta.Files, sealer *seal.Sealer) error {
	if err := files.Convert(ctx, sealer.SealStoredValue); err != nil {
		return err
	}
	return files.Scrub()
}

// Plain says how much of a store is not encrypted. lowtide.Stats documents the fields.
type Plain struct {
	Encrypted, Files bool
	Entries          uint64
}

// Plain does no I/O.
func (s *Store) Plain() Plain {
	log := &s.log.Visible().Log
	ring, err := seal.DecodeRing(s.log.Meta().Ring())
	if err != nil {
		return Plain{Files: true, Entries: log.Entries()}
	}
	plain := Plain{Encrypted: true, Files: ring.Mixed}
	for e := range log.All() {
		if !ring.Mixed || e.First > ring.PlainThrough {
			break
		}
		plain.Entries += min(uint64(e.Count-1), ring.PlainThrough-e.First) + 1
	}
	return plain
}
