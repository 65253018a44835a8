package offline

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
)

const (
	maxRing     = 1 << 20
	maxEnvelope = 1 << 20
	maxManifest = 128 + 2*maxRing + snapdir.MaxMeta + maxEnvelope + 3*maxLayoutName
	// maxMembership bounds a membership entry and a snapshot's description, which take many times
	// their size to decode. It has room for thousands of servers.
	maxMembership = 256 << 10

	// maxNumber leaves a restored node room to go on counting indexes and terms.
	maxNumber = math.MaxInt64
)

// Manifest says what a backup holds.
type Manifest struct {
	Taken time.Time
	// Term is the node's, or zero if its store has none. Commit is zero unless raft or
	// the wrapper tells the store its commit index.
	Term, Commit uint64
	// First is the index of the first entry, and Entries their number. The log starts
	// with the snapshot's own entry if the node had that, and otherwise with the next.
	First, Entries uint64
	// Flags and KeyRing are as in ondisk.Stored.
	Flags   format.Flags
	KeyRing []byte

	// Snapshot is nil if the node had none. Envelope is its wrapped data key, and
	// StateSize the length of its state file.
	Snapshot  *snapdir.Meta
	Envelope  []byte
	StateSize int64

	Layout Layout
	// StableFlags and StableRing are those of a stable store that lies apart.
	StableFlags format.Flags
	StableRing  []byte

	plain Plain // the entries and values that have passed, which the stream does not record
}

var errMembership = fmt.Errorf("it lists too many servers: the limit for a membership is %d KiB", maxMembership>>10)

// checkMembership refuses an entry that is over maxMembership.
func checkMembership(entry *raft.Log) error {
	if len(entry.Data) > maxMembership && format.SetsMembership(entry.Type) {
		return fmt.Errorf("entry %d: %w", entry.Index, errMembership)
	}
	return nil
}

// version returns the lowest that can hold m.
func (m Manifest) version() uint32 {
	if m.Layout == (Layout{}) {
		return 1
	}
	return archiveVersion
}

// Base returns the index and the term at which the snapshot ends, which are zero
// without one.
func (m Manifest) Base() (index, term uint64) {
	if m.Snapshot == nil {
		return 0, 0
	}
	return m.Snapshot.Index, m.Snapshot.Term
}

// Last is the highest index that the backup covers.
func (m Manifest) Last() uint64 { return m.First + m.Entries - 1 }

// Sealed reports whether a node needs a key to start from the backup.
func (m Manifest) Sealed() bool { return m.KeyRing != nil || m.Envelope != nil || m.StableRing != nil }

// numbers are the manifest's fields of fixed size.
type numbers struct {
	Taken                               int64
	Term, Commit, First, Entries, Flags uint64
	StateSize                           int64
}

// stableHead comes before the key ring of a stable store that lies apart.
type stableHead struct {
	IsBolt bool
	Flags  uint64
}

// fields are those of variable size, each of which follows its length. An empty one is nil.
type fields struct{ keyRing, description, envelope, log, snapshots, stable, stableStore []byte }

// of lists the fields that a version has, in order.
func (f *fields) of(version uint32) []*[]byte {
	if version == 1 {
		return []*[]byte{&f.keyRing, &f.description, &f.envelope}
	}
	return append(f.of(1), &f.log, &f.snapshots, &f.stable, &f.stableStore)
}

func (m Manifest) encode() (b []byte, err error) {
	l := m.Layout
	f := fields{m.KeyRing, nil, m.Envelope, []byte(l.Log), []byte(l.Snapshots), []byte(l.Stable), nil}
	if m.Snapshot != nil {
		f.description, err = m.Snapshot.Encode()
	}
	if len(f.description) > maxMembership {
		return nil, errMembership
	}
	// Append fails only for a type whose size is not fixed.
	if l.Stable != "" {
		f.stableStore, _ = binary.Append(nil, le, stableHead{l.StableIsBolt, uint64(m.StableFlags)})
		f.stableStore = append(f.stableStore, m.StableRing...)
	}
	b, _ = binary.Append(nil, le, numbers{m.Taken.UnixNano(), m.Term, m.Commit, m.First, m.Entries,
		uint64(m.Flags | format.RingFlags(m.KeyRing)), m.StateSize})
	for _, field := range f.of(m.version()) {
		b = append(le.AppendUint32(b, uint32(len(*field))), *field...)
	}
	return b, errors.Join(err, m.check())
}

// splitManifest reports whether b has just the parts of a manifest.
func splitManifest(b []byte, version uint32) (n numbers, f fields, ok bool) {
	used, err := binary.Decode(b, le, &n)
	b = b[used:]
	for _, field := range f.of(version) {
		if err != nil || len(b) < 4 || uint64(le.Uint32(b)) > uint64(len(b)-4) {
			return n, f, false
		}
		end := 4 + int(le.Uint32(b))
		*field, b = append([]byte(nil), b[4:end]...), b[end:]
	}
	return n, f, len(b) == 0
}

// decodeManifest returns errs.ErrNewerFormat, or an error that says what is wrong.
func decodeManifest(b []byte, version uint32) (m Manifest, err error) {
	n, f, ok := splitManifest(b, version)
	if !ok {
		return m, errors.New("its length is wrong")
	}
	m = Manifest{
		Taken: time.Unix(0, n.Taken), Term: n.Term, Commit: n.Commit, First: n.First, Entries: n.Entries,
		KeyRing: f.keyRing, Envelope: f.envelope, StateSize: n.StateSize,
		Layout: Layout{Log: string(f.log), Snapshots: string(f.snapshots), Stable: string(f.stable)},
	}
	var stable stableHead
	if f.stable != nil {
		used, err := binary.Decode(f.stableStore, le, &stable)
		if err != nil {
			return m, errors.New("its stable store is not described")
		}
		m.Layout.StableIsBolt, m.StableRing = stable.IsBolt, append([]byte(nil), f.stableStore[used:]...)
	}
	const known = format.FlagDataKeys | format.FlagLittleEndian
	const kept = format.FlagNewTimeFormat | format.FlagLittleEndian
	if uint32(format.Flags(n.Flags|stable.Flags)&^known) != 0 { // another required flag
		return m, errs.ErrNewerFormat
	}
	m.Flags, m.StableFlags = format.Flags(n.Flags)&kept, format.Flags(stable.Flags)&kept
	if len(f.description) > maxMembership {
		return m, errMembership
	}
	if f.description != nil {
		snapshot, err := snapdir.DecodeMeta(f.description)
		if err != nil {
			return m, fmt.Errorf("the snapshot's description: %w", err)
		}
		m.Snapshot = &snapshot
	}
	return m, m.check()
}

func (m Manifest) check() error {
	index, term := m.Base()
	switch {
	case max(m.Term, m.Commit, m.First, m.Entries, m.Last(), index, term) > maxNumber:
		return errors.New("an index or a term is out of range")
	case m.First != index+1 && (m.First != index || index == 0 || m.Entries == 0):
		return errors.New("the log does not start where the snapshot ends")
	case m.Last() == 0:
		return errors.New("it has neither a snapshot nor an entry")
	case m.StateSize < 0 || m.Snapshot == nil && m.StateSize > 0:
		return errors.New("the size of the snapshot is impossible")
	case (m.Snapshot != nil && m.Snapshot.Sealed()) != (m.Envelope != nil) || len(m.Envelope) > maxEnvelope:
		return errors.New("the snapshot's key does not go with it")
	case m.Snapshot != nil && !isWellNamed(*m.Snapshot):
		return errors.New("the snapshot's ID is not its term, its index and a time")
	}
	for _, ring := range [][]byte{m.KeyRing, m.StableRing} {
		_, err := seal.DecodeKeyRing(ring)
		if ring != nil && err != nil || len(ring) > maxRing {
			return errors.New("the key ring does not decode")
		}
	}
	return m.Layout.check()
}

// isWellNamed reports whether a snapshot has an ID that a backup can carry.
func isWellNamed(m snapdir.Meta) bool {
	name, ok := snapdir.ParseName(m.ID)
	return ok && name.Index == m.Index && name.Term == m.Term
}
