package offline

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
)

const (
	maxRing     = 1 << 20
	maxEnvelope = 1 << 20
	maxManifest = 64 + 3*4 + maxRing + snapdir.MaxMeta + maxEnvelope

	// maxNumber leaves a restored node room to go on counting indexes and terms.
	maxNumber = math.MaxInt64
)

// Manifest says what a backup holds.
type Manifest struct {
	Taken time.Time
	// Term is the node's, or zero if its store has none. Commit is zero unless raft
	// tells the store its commit index.
	Term, Commit uint64
	// First is the index of the first entry, and Entries their number. The log starts
	// with the snapshot's own entry if the node had that, and otherwise with the next.
	First, Entries uint64
	// Flags and KeyRing are as in private.Stored.
	Flags   format.Flags
	KeyRing []byte

	// Snapshot is nil if the node had none. Envelope is its wrapped data key, and
	// StateSize the length of its state file.
	Snapshot  *snapdir.Meta
	Envelope  []byte
	StateSize int64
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
func (m Manifest) Sealed() bool { return m.KeyRing != nil || m.Envelope != nil }

// numbers are the manifest's fields of fixed size.
type numbers struct {
	Taken                               int64
	Term, Commit, First, Entries, Flags uint64
	StateSize                           int64
}

func (m Manifest) encode() ([]byte, error) {
	b, err := binary.Append(nil, le, numbers{m.Taken.UnixNano(), m.Term, m.Commit, m.First, m.Entries,
		uint64(m.Flags | format.RingFlags(m.KeyRing)), m.StateSize})
	var description []byte
	if err == nil && m.Snapshot != nil {
		description, err = m.Snapshot.Encode()
	}
	for _, field := range [][]byte{m.KeyRing, description, m.Envelope} {
		b = append(le.AppendUint32(b, uint32(len(field))), field...)
	}
	return b, errors.Join(err, m.check())
}

// decodeManifest returns errs.ErrNewerFormat, or an error that says what is wrong.
func decodeManifest(b []byte) (Manifest, error) {
	errLength := errors.New("its length is wrong")
	var n numbers
	used, err := binary.Decode(b, le, &n)
	if err != nil {
		return Manifest{}, errLength
	}
	b = b[used:]
	var fields [3][]byte
	for i := range fields {
		if len(b) < 4 || uint64(le.Uint32(b)) > uint64(len(b)-4) {
			return Manifest{}, errLength
		}
		length := int(le.Uint32(b))
		if length > 0 {
			fields[i] = bytes.Clone(b[4:][:length])
		}
		b = b[4+length:]
	}
	if len(b) > 0 {
		return Manifest{}, errLength
	}
	if uint32(format.Flags(n.Flags)&^(format.FlagDataKeys|format.FlagLittleEndian)) != 0 { // another required flag
		return Manifest{}, errs.ErrNewerFormat
	}
	m := Manifest{
		Taken: time.Unix(0, n.Taken), Term: n.Term, Commit: n.Commit, First: n.First, Entries: n.Entries,
		Flags:   format.Flags(n.Flags) & (format.FlagNewTimeFormat | format.FlagLittleEndian),
		KeyRing: fields[0], Envelope: fields[2], StateSize: n.StateSize,
	}
	if fields[1] != nil {
		snapshot, err := snapdir.DecodeMeta(fields[1])
		if err != nil {
			return Manifest{}, fmt.Errorf("the snapshot's description: %w", err)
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
	if m.KeyRing != nil {
		if _, err := seal.DecodeKeyRing(m.KeyRing); err != nil || len(m.KeyRing) > maxRing {
			return errors.New("the key ring does not decode")
		}
	}
	return nil
}

// isWellNamed reports whether a snapshot has an ID that a backup can carry.
func isWellNamed(m snapdir.Meta) bool {
	name, ok := snapdir.ParseName(m.ID)
	return ok && name.String() == m.ID && name.Index == m.Index && name.Term == m.Term
}
