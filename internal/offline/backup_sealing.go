package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// No plain byte of a node whose log has a key enters its backup. What the node has not yet
// encrypted is encrypted on the way if the backup has the key, and otherwise stops it.

// sealing does that for one store in one attempt.
type sealing struct {
	required bool // the log has a key
	ring     *seal.KeyRing
	sealer   *seal.Sealer // nil unless the store may have something plain, and its key is given
	plain    *Plain       // counts what passes as it is
}

// startSealing returns the sealing of the store that has the ring. If nothing plain will be left
// under that, it replaces the ring with one that allows none.
func (b *Backup) startSealing(m *Manifest, ring *[]byte) (s sealing, err error) {
	s = sealing{required: m.KeyRing != nil, ring: ringOf(*ring), plain: &b.Manifest.plain}
	switch {
	case b.Keys != nil && !s.required:
		return s, errors.New("the node has no key, and a backup is encrypted only if its node is: give the node Keys first")
	case b.Keys == nil || !s.ring.Mixed:
		return s, nil
	}
	s.sealer, err = seal.Unlock(*ring, b.Keys)
	if err == nil {
		*ring = s.sealer.With(seal.Progress{Rekeying: s.ring.Rekeying}).Encoded()
	}
	return s, err
}

// refuse takes what is plain, with its verb.
func refuse(what string) error {
	return fmt.Errorf("the node has a key, but %s still plain, and would be readable in the backup. "+
		"Give the backup the key with --key-file, or wait until \"lowtide info\" shows that the node has "+
		"encrypted all: that takes Keys for each of its stores, and for snapstore", what)
}

// entry returns an entry as the backup is to have it.
func (s sealing) entry(stored *raft.Log) (*raft.Log, error) {
	switch {
	case !s.required:
		s.plain.addEntry(s.ring, stored)
		return stored, nil
	case !s.ring.Plain(stored):
		return stored, nil
	case s.sealer == nil:
		last := max(stored.Index, s.ring.PlainThrough)
		return nil, refuse(fmt.Sprintf("its entries from %d to %d are", stored.Index, last))
	}
	sealed := *stored
	_, err := s.sealer.SealStored(&sealed)
	if err != nil {
		return nil, fmt.Errorf("entry %d: %w", stored.Index, err)
	}
	return &sealed, nil
}

func (s sealing) value(key string, stored []byte) ([]byte, error) {
	switch {
	case !s.required:
		s.plain.addValue(s.ring, key, stored)
		return stored, nil
	case s.ring.Sealed(stored):
		return stored, nil
	case s.sealer == nil:
		return nil, refuse(fmt.Sprintf("the value of its stable key %q is", key))
	}
	return s.sealer.SealValue(key, stored), nil
}

// addSnapshot describes a snapshot in m, in the form that the backup can have. write copies it so.
func (b *Backup) addSnapshot(m *Manifest, file snapdir.File) (write func(io.Writer) error, err error) {
	if !isWellNamed(file.Meta) { // so it gets the kind of ID that raft's own store would give it
		file.ID = snapdir.Name{Term: file.Term, Index: file.Index, Millis: uint64(max(0, m.Taken.UnixMilli()))}.String()
	}
	if m.KeyRing == nil || file.Sealed() {
		m.Snapshot, m.Envelope, m.StateSize = &file.Meta, file.Envelope, file.Length
		return func(out io.Writer) error {
			_, err := file.Copy(out)
			return err
		}, nil
	}
	if b.Keys == nil {
		return nil, refuse("this snapshot is")
	}
	if _, err := seal.Unlock(m.KeyRing, b.Keys); err != nil { // or the backup would need two keys
		return nil, err
	}
	// It is not compressed, so that its length is known at the start.
	sealer, err := snapdir.NewWriter(file.SnapshotMeta, snapdir.Options{Keys: cmp.Or(b.snapshots.keys, b.Keys)})
	if err != nil {
		return nil, err
	}
	m.Snapshot = &snapdir.Meta{SnapshotMeta: file.SnapshotMeta, Container: sealer.Meta.Container}
	m.Envelope, m.StateSize = sealer.Envelope, snapdir.SealedLength(file.Size)
	b.EncryptedSnapshot = true
	return func(out io.Writer) error { return sealer.Encode(out, file, nil) }, nil
}
