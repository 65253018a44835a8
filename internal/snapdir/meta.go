package snapdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

const (
	containerVersion = 1
	// MaxMeta is the size of the largest meta.json. It is enough for tens of thousands of servers.
	MaxMeta = 4 << 20
	// checksumField starts the last field of a meta.json that lowtide wrote. Raft
	// ignores a field that it does not know.
	checksumField = `,"Checksum":"`
)

// Meta is the content of meta.json. Raft's store decodes it in either layout, so
// it lists a container and then fails to open it. If it missed the snapshot instead,
// it could start the node empty.
type Meta struct {
	raft.SnapshotMeta
	// CRC is raft's checksum of the plain file. A container has none.
	CRC []byte
	// Container is nil in raft's layout.
	Container *Container `json:"Lowtide,omitempty"`
}

// Container describes a state file of checked blocks.
type Container struct {
	Version int
	// Salt is random. It ties the blocks and the key file to this snapshot.
	Salt       uint64 `json:",string"`
	Compressed bool
	Sealed     bool
}

// Sealed reports whether the state is encrypted.
func (m Meta) Sealed() bool { return m.Container != nil && m.Container.Sealed }

// stateName names the file that holds the state.
func (m Meta) stateName() string {
	if m.Container != nil {
		return ContainerFile
	}
	return PlainFile
}

// Files names every file of the snapshot. A copy of them is a copy of it.
func (m Meta) Files() []string {
	if m.Sealed() {
		return []string{MetaFile, KeyFile, ContainerFile}
	}
	return []string{MetaFile, m.stateName()}
}

// Encode returns the content of meta.json, with its checksum.
func (m Meta) Encode() ([]byte, error) {
	object, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	content := withChecksum(bytes.TrimSuffix(object, []byte("}")))
	if len(content) > MaxMeta {
		return nil, fmt.Errorf("a snapshot's description of %d bytes is %w", len(content), errs.ErrTooLarge)
	}
	return content, nil
}

// withChecksum closes an open JSON object with the checksum of all that precedes.
func withChecksum(fields []byte) []byte {
	return fmt.Appendf(nil, "%s%s%08x\"}\n", fields, checksumField, format.Sum(0, fields))
}

// DecodeMeta returns errs.ErrNewerFormat, or an error that says how content is damaged.
func DecodeMeta(content []byte) (Meta, error) {
	at := bytes.LastIndex(content, []byte(checksumField))
	if at >= 0 && !bytes.Equal(content, withChecksum(content[:at])) {
		return Meta{}, errors.New("it does not match its checksum")
	}
	var m Meta
	// Like raft, this reads one value and ignores what follows.
	if err := json.NewDecoder(bytes.NewReader(content)).Decode(&m); err != nil {
		return Meta{}, fmt.Errorf("it does not decode: %w", err)
	}
	switch c := m.Container; {
	case c != nil && at < 0:
		return Meta{}, errors.New("its checksum is missing")
	case c != nil && c.Version > containerVersion:
		return Meta{}, errs.ErrNewerFormat
	case c != nil && (c.Version < 1 || m.Size < 0):
		return Meta{}, errors.New("its version or its size is impossible")
	case m.Version < raft.SnapshotVersionMin || m.Version > raft.SnapshotVersionMax:
		return Meta{}, fmt.Errorf("raft does not read version %d", m.Version)
	}
	return m, nil
}
