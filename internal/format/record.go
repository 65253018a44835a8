package format

import (
	"time"

	"github.com/hashicorp/raft"
)

// A record is one entry: a header, Data, then Extensions. Its first
// RecordSumSize bytes are the checksum of all the rest.
const (
	RecordHeaderSize = 42
	RecordSumSize    = 4
)

// SetsMembership reports whether entries of a type hold a membership, under any version of raft's protocol.
func SetsMembership(kind raft.LogType) bool {
	return kind == raft.LogConfiguration || kind == raft.LogAddPeerDeprecated || kind == raft.LogRemovePeerDeprecated
}

// Where the header's fields lie.
const (
	atDataLength = 4
	atIndex      = 8
	atTerm       = 16
	atSeconds    = 24
	atNanos      = 32
	atExtLength  = 36
	atType       = 40
	atFlags      = 41
)

// The header's flags.
const (
	flagData       = 1 << iota // Data is not nil
	flagExtensions             // Extensions is not nil
	flagUTC                    // AppendedAt is in UTC, not local time
)

// RecordHeader is the encoded start of a record.
type RecordHeader [RecordHeaderSize]byte

// RecordSize is the size of entry's record.
func RecordSize(entry *raft.Log) int64 {
	return RecordHeaderSize + int64(len(entry.Data)) + int64(len(entry.Extensions))
}

// Encode makes h the header of entry's record.
func (h *RecordHeader) Encode(entry *raft.Log, seed uint32) {
	le.PutUint32(h[atDataLength:], uint32(len(entry.Data)))
	le.PutUint64(h[atIndex:], entry.Index)
	le.PutUint64(h[atTerm:], entry.Term)
	le.PutUint64(h[atSeconds:], uint64(entry.AppendedAt.Unix()))
	le.PutUint32(h[atNanos:], uint32(entry.AppendedAt.Nanosecond()))
	le.PutUint32(h[atExtLength:], uint32(len(entry.Extensions)))
	h[atType], h[atFlags] = byte(entry.Type), 0
	if entry.Data != nil {
		h[atFlags] |= flagData
	}
	if entry.Extensions != nil {
		h[atFlags] |= flagExtensions
	}
	if entry.AppendedAt.Location() == time.UTC {
		h[atFlags] |= flagUTC
	}
	sum := Sum(Sum(seed, h[RecordSumSize:]), entry.Data)
	if len(entry.Extensions) > 0 {
		sum = Sum(sum, entry.Extensions)
	}
	le.PutUint32(h[:], sum)
}

// Sum is the checksum that the header claims for its record.
func (h *RecordHeader) Sum() uint32 { return le.Uint32(h[:]) }

// Index is the entry's index.
func (h *RecordHeader) Index() uint64 { return le.Uint64(h[atIndex:]) }

// Term is the entry's term.
func (h *RecordHeader) Term() uint64 { return le.Uint64(h[atTerm:]) }

// Type is the entry's type.
func (h *RecordHeader) Type() raft.LogType { return raft.LogType(h[atType]) }

// Size is the size that the header claims for its record.
func (h *RecordHeader) Size() int64 {
	return RecordHeaderSize + int64(le.Uint32(h[atDataLength:])) + int64(le.Uint32(h[atExtLength:]))
}

// DecodeRecord checks that record is the entry at index, and only then sets
// every field of entry. Data and Extensions point into record.
func DecodeRecord(record []byte, seed uint32, index uint64, entry *raft.Log) error {
	if len(record) < RecordHeaderSize {
		return ErrInvalid
	}
	h := (*RecordHeader)(record)
	if h.Size() != int64(len(record)) || h.Index() != index || h.Sum() != Sum(seed, record[RecordSumSize:]) {
		return ErrInvalid
	}
	at := time.Unix(int64(le.Uint64(h[atSeconds:])), int64(le.Uint32(h[atNanos:])))
	if h[atFlags]&flagUTC != 0 {
		at = at.UTC()
	}
	var data, extensions []byte
	split := RecordHeaderSize + int(le.Uint32(h[atDataLength:]))
	if h[atFlags]&flagData != 0 {
		data = record[RecordHeaderSize:split:split]
	}
	if h[atFlags]&flagExtensions != 0 {
		extensions = record[split:]
	}
	*entry = raft.Log{
		Index: index, Term: le.Uint64(h[atTerm:]), Type: h.Type(),
		Data: data, Extensions: extensions, AppendedAt: at,
	}
	return nil
}
