package offline

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

// A segment of raft-wal is a header and then frames, each padded to a multiple of 8 bytes.
// Numbers are little-endian.
//
//	header:  magic and version 8, index of the first entry 8, ID 8, codec 8
//	frame:   kind 1, unused 3, length 4, payload
//	entry:   index, term and type as varints; data and extensions, each after a varint for
//	         its length; the time as time.Time's MarshalBinary has it
//
// One append writes one batch: entry frames, an index frame if the segment is then full, and a
// commit frame. That has no payload, and in place of a length the CRC-32C of the batch. The
// first batch starts with the header.
const (
	walMagic       = 0x58eb6b0d
	walBinaryCodec = 1
	walHeaderSize  = 32
	walFrameHeader = 8

	walEntry, walIndex, walCommit = 1, 2, 3
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// walFrames is the bytes of a segment.
type walFrames []byte

// frame returns the frame at an offset, and where the next starts. Its kind is zero if there is none.
func (w walFrames) frame(at int) (kind byte, payload []byte, next int) {
	next = at + walFrameHeader
	if next > len(w) {
		return 0, nil, next
	}
	kind, length := w[at], uint64(le.Uint32(w[at+4:]))
	padded := (length + 7) &^ 7
	switch {
	case kind == walCommit:
		return kind, w[at+4 : next], next
	case kind != walEntry && kind != walIndex, padded > uint64(len(w)-next):
		return 0, nil, next
	}
	return kind, w[next:][:length:length], next + int(padded)
}

// batch returns the end of the batch at an offset, or zero if its frames do not lead to a commit.
// A commit of nothing is left from a torn write, and raft-wal may have gone on after it.
func (w walFrames) batch(start int) (end int, sound bool) {
	// The sum keeps up with the frames, since memory is read far faster in order than in hops.
	for sum, summed, at := uint32(0), start, max(start, walHeaderSize); ; {
		kind, payload, next := w.frame(at)
		switch kind {
		case 0:
			return 0, false
		case walCommit:
			return next, at == start || le.Uint32(payload) == crc32.Update(sum, castagnoli, w[summed:at])
		}
		sum, summed, at = crc32.Update(sum, castagnoli, w[summed:next]), next, next
	}
}

// writtenPast reports whether anything shows that an append followed the unsound batch at an
// offset. That batch had then been flushed, and is damaged rather than torn.
func (w walFrames) writtenPast(start int) bool {
	end, _ := w.batch(start)
	if end > 0 && end < len(w) { // what follows is raft-wal's own reason to keep the batch unchecked
		following, _ := w.batch(end)
		if following > 0 || w[end] == walEntry {
			return true
		}
	}
	for at := max(start, walHeaderSize); at < len(w); at += walFrameHeader {
		skipped := bytes.IndexByte(w[at:], walEntry)
		if skipped < 0 {
			break
		}
		at += skipped &^ (walFrameHeader - 1)
		after := w.skipEntries(at)
		if after == at {
			continue
		}
		if _, sound := w.batch(at); sound {
			return true
		}
		at = after
	}
	return false
}

// skipEntries returns the offset of the first frame from at on that is not a well-formed entry.
func (w walFrames) skipEntries(at int) int {
	for {
		kind, payload, next := w.frame(at)
		if kind != walEntry || !decodeWALEntry(payload, new(raft.Log)) {
			return at
		}
		at = next
	}
}

func (w walFrames) hasHeader(s walSegment) bool {
	want, _ := binary.Append(nil, le, [...]uint64{walMagic, s.BaseIndex, s.ID, s.Codec}) // it has a fixed size
	return bytes.HasPrefix(w, want)
}

// decodeWALEntry leaves entry pointing into b.
func decodeWALEntry(b []byte, entry *raft.Log) (ok bool) {
	ok = true
	number := func() uint64 {
		value, n := binary.Uvarint(b)
		ok, b = ok && n > 0, b[max(n, 0):]
		return value
	}
	field := func() (value []byte) {
		length := number()
		ok = ok && length <= uint64(len(b))
		if ok && length > 0 { // raft-wal gives nil for what was empty
			value, b = b[:length:length], b[length:]
		}
		return value
	}
	entry.Index, entry.Term, entry.Type = number(), number(), raft.LogType(number())
	entry.Data, entry.Extensions = field(), field()
	return ok && entry.AppendedAt.UnmarshalBinary(b) == nil
}
