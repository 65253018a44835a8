package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Plain is what a node or a backup has that is not encrypted. The membership, the term and the
// vote never are, and do not count.
type Plain struct {
	// Entries is exact for what has been read through, and otherwise the most that can be plain.
	Entries uint64 `json:"entries"`
	// Values is counted only in what has been read through.
	Values uint64 `json:"values"`
	// Files is true while a store's files may hold plain entries or values, live or deleted.
	Files     bool            `json:"files"`
	Snapshots int             `json:"snapshots"`
	Copies    []storedir.Copy `json:"copies,omitempty"`
	// SnapshotsUnseen is true if the node needs snapshots, and they were neither named nor found.
	SnapshotsUnseen bool `json:"snapshots_unseen,omitempty"`
}

// String is empty if nothing is plain.
func (p Plain) String() string {
	var parts []string
	add := func(n uint64, one, many string) {
		if n == 1 {
			parts = append(parts, "1 "+one)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %s", n, many))
		}
	}
	add(p.Entries, "entry", "entries")
	add(p.Values, "stable value", "stable values")
	add(uint64(p.Snapshots), "snapshot", "snapshots")
	add(uint64(len(p.Copies)), "old copy", "old copies")
	if p.Files {
		parts = append(parts, "parts of the store's files")
	}
	if p.SnapshotsUnseen {
		parts = append(parts, "perhaps the snapshots (give --snapshots)")
	}
	return strings.Join(parts, ", ")
}

// addEntry counts a stored entry if it is plain, as addValue does a value.
func (p *Plain) addEntry(ring *seal.KeyRing, entry *raft.Log) {
	if ring.Plain(entry) {
		p.Entries++
	}
}

func (p *Plain) addValue(ring *seal.KeyRing, key string, value []byte) {
	if !format.IsRaftKey(key) && !ring.Sealed(value) {
		p.Values++
	}
}

// Encryption says how far a node or a backup is encrypted.
type Encryption struct {
	// State is "off" without a key, "complete" if nothing is plain, and otherwise "partial".
	State string `json:"encryption"`
	// Fingerprint is that of the log's key, if that is one of lowtide.StaticKeys.
	Fingerprint string `json:"key_fingerprint,omitempty"`
	// Plain is nil unless State is "partial".
	Plain *Plain `json:"plain,omitempty"`
}

// Complete reports whether all is encrypted.
func (e Encryption) Complete() bool { return e.State == "complete" }

func encryptionOf(hasKey bool, encodedRing []byte, plain Plain) Encryption {
	fingerprint := ringOf(encodedRing).Fingerprint.String()
	switch {
	case !hasKey:
		return Encryption{State: "off"}
	case plain.String() == "":
		return Encryption{State: "complete", Fingerprint: fingerprint}
	}
	return Encryption{State: "partial", Fingerprint: fingerprint, Plain: &plain}
}

// ringOf returns the zero KeyRing, which has sealed nothing, for a plain store.
func ringOf(encoded []byte) *seal.KeyRing {
	ring, _ := seal.DecodeKeyRing(encoded)
	return &ring
}

// Encryption is that of a backup that has been written or read to its end.
func (m Manifest) Encryption() Encryption {
	plain := m.plain
	if m.Snapshot != nil && !m.Snapshot.Sealed() {
		plain.Snapshots = 1
	}
	return encryptionOf(m.Sealed(), m.KeyRing, plain)
}

// Encryption covers the node's snapshots and the copies beside its stores. It reads no state.
func (s *Source) Encryption() (Encryption, error) {
	if s.manifest != nil {
		return s.manifest.Encryption(), nil
	}
	if s.KeyRing == nil {
		return encryptionOf(false, nil, Plain{}), nil
	}
	var plain Plain
	ring := ringOf(s.KeyRing)
	left, some := Overlap(s.Bounds, Range{First: ring.Swept, Last: ring.PlainThrough})
	if ring.Mixed && some {
		plain.Entries = min(s.Entries, left.Last-left.First+1)
	}
	stores := []*Source{s}
	if s.Apart != nil {
		stores = append(stores, s.Apart)
	}
	for _, store := range stores {
		copies, err := store.directory().PlainCopies()
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return Encryption{}, err
		}
		plain.Copies = append(plain.Copies, copies...)
		plain.Files = plain.Files || store.KeyRing == nil || ringOf(store.KeyRing).Mixed
	}
	node := s.directory()
	plain.SnapshotsUnseen = node.MissesSnapshots(s.Marks.Requested)
	count, aside, err := node.PlainSnapshots()
	plain.Snapshots, plain.Copies = count, append(plain.Copies, aside...)
	return encryptionOf(true, s.KeyRing, plain), err
}

// directory takes the snapshots to be beside the store, unless they were named.
func (s *Source) directory() storedir.Node {
	node := storedir.Node{
		FS: s.FS, Path: s.Path, Snapshots: filepath.Join(cmp.Or(s.Snapshots, filepath.Join(s.Path, "..")), snapdir.Dir),
		Reached: max(s.Bounds.Last, max(s.Marks.Requested, 1)-1),
	}
	if s.Snapshots != "" && !s.isDir(node.Snapshots) {
		node.Snapshots = s.Snapshots
	}
	files, err := meta.Read(s.FS, s.Path)
	if err == nil {
		node.ID = files.ID()
		_ = files.Close() // they were only read
	}
	return node
}

// opener opens what the keys of s have sealed.
func (s *Source) opener(keys seal.Wrapper) (opener *seal.LazyOpener, err error) {
	opener = &seal.LazyOpener{Keys: keys, KeyRing: s.presentRing}
	if s.KeyRing != nil {
		opener.First, err = seal.Unlock(s.KeyRing, keys)
	}
	if err != nil {
		return nil, fmt.Errorf("the key ring of %s: %w", s.Path, err)
	}
	return opener, nil
}

// presentRing reads the key ring again, since a running node may have taken a new data key.
func (s *Source) presentRing() ([]byte, error) {
	if s.Format != StoreFormat {
		return s.KeyRing, nil
	}
	files, err := meta.Read(s.FS, s.Path)
	if IsDamage(err) { // no node runs on it
		return s.KeyRing, nil
	} else if err != nil {
		return nil, err
	}
	return files.KeyRing(), nil
}

// decrypter returns a function that gives the size of a stored entry's data, which needs no key.
// With decrypt, that function also decrypts the entry.
func (s *Source) decrypter(keys seal.Wrapper, decrypt bool) (func(*raft.Log) (int, error), error) {
	if !decrypt {
		ring := ringOf(s.KeyRing)
		return func(entry *raft.Log) (int, error) { return ring.DataSize(entry), nil }, nil
	}
	opener, err := s.opener(keys)
	return func(entry *raft.Log) (int, error) {
		if err := opener.OpenEntry(entry); err != nil {
			return 0, s.tampered(fmt.Sprint("entry ", entry.Index), err)
		}
		return len(entry.Data), nil
	}, err
}

// decryptWith is the step that makes a Source give its entries and values in plain.
func decryptWith(keys seal.Wrapper) step {
	return func(_ context.Context, s *Source) error {
		opener, err := s.opener(keys)
		eachEntry, eachKey := s.eachEntry, s.eachKey
		s.eachEntry = func(from uint64, visit func(Entry) error) error {
			return eachEntry(from, func(entry Entry) error {
				if err := opener.OpenEntry(entry.Log); err != nil {
					return s.tampered(fmt.Sprint("entry ", entry.Index), err)
				}
				return visit(entry)
			})
		}
		s.eachKey = func(visit keyVisitor) error {
			return eachKey(func(key string, stored []byte) error {
				value, err := opener.OpenValue(key, stored)
				if err != nil {
					return s.tampered(fmt.Sprintf("the value of key %q", key), err)
				}
				return visit(key, value)
			})
		}
		return err
	}
}

// tampered makes damage of an opener's refusal.
func (s *Source) tampered(what string, err error) error {
	if errors.Is(err, seal.ErrTampered) {
		return errs.Corruptf(s.Path, 0, "%s of %s: %v", what, s.Path, err)
	}
	return err
}
