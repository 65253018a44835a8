package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"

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

// None reports whether nothing is plain.
func (p Plain) None() bool { return p.String() == "" }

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
	case plain.None():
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
