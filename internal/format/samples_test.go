package format

import (
	"time"

	"github.com/hashicorp/raft"
)

// One value of each kind, with no two numbers alike. They are the examples of
// docs/format.md and the seeds of the fuzz targets.

const (
	sampleStore = 0x1112131415161718
	sampleSalt  = 0x2122232425262728
	sampleClock = 0x3132333435363738
	sampleAt    = 256 // where the frame header and the record lie
	sampleSlotN = 5
)

var (
	sampleSeed = Seed(sampleSalt, sampleAt)

	sampleSegment = SegmentHeader{Store: sampleStore, Salt: sampleSalt, Seq: 9, File: 7, Size: 64 << 10}
	sampleFrame   = FrameHeader{
		Kind: KindBatch, Length: 141, Count: 3, Previous: 0x41424344, Digest: 0x51525354,
		Nonce: 0x6162636465666768, Clock: sampleClock, Commit: 99, Flushed: 184,
	}
	sampleEntry = raft.Log{
		Index: 100, Term: 4, Type: raft.LogConfiguration, Data: []byte("abc"), Extensions: []byte("xy"),
		AppendedAt: time.Unix(1_700_000_000, 500).UTC(),
	}
	sampleMarks      = Marks{Requested: 90, Effective: 80, Barrier: 70}
	sampleDeletion   = Deletion{From: 101, To: 105, Revokes: true, Marks: sampleMarks}
	sampleCheckpoint = Checkpoint{
		Marks: sampleMarks, Clock: sampleClock, Commit: 99, History: Position{Seq: 6, Offset: 512},
		Segments: []SegmentRef{{File: 7, Salt: sampleSalt, Seq: 9, Length: 8192, Count: 40, Residue: true}},
		Extents:  []ExtentRef{{File: 7, Slot: 10, Count: 21, First: 80, Last: 100, Clock: sampleClock}},
	}
	sampleIndex = IndexHeader{Salt: sampleSalt, Length: 8192, Count: 40, Chain: 0x41424344, CheckpointLength: 128, CheckpointSum: 0x51525354}
	sampleSlot  = Slot{Index: 100, Clock: sampleClock, Offset: sampleAt, Size: 47}
	sampleImage = ImageHeader{Store: sampleStore, Generation: 3, Capacity: BlockSize}
	sampleMeta  = Meta{
		Ready: true,
		End:   LogEnd{File: 7, Salt: sampleSalt, Flushed: Position{Seq: 9, Offset: 8192}, Clean: true},
		Keys:  map[string][]byte{"CurrentTerm": {0, 0, 0, 0, 0, 0, 0, 4}},
	}
	sampleKeys = Keys{
		Keys:  map[string][]byte{"b": []byte("yz"), "a": []byte("x")},
		Holds: []Hold{{Name: "feed", Index: 85, Lost: true}},
	}
	sampleValuesRef = ValuesRef{Generation: 3, Length: 70_000}
	sampleValueSeed = sampleValuesRef.Seed(sampleStore, sampleAt)
	sampleValueHead = HeadOf("ab", []byte("xyz"))

	sampleHistory = History{Changed: Position{Seq: 6, Offset: 512}, Items: []Membership{{Index: 100, Term: 4, Data: []byte("abc")}}}
)

func encodeFrame(h FrameHeader) []byte {
	b, _ := h.Append(nil, sampleSeed)
	return b
}

func decodeFrame(b []byte) (FrameHeader, error) {
	h, _, err := DecodeFrameHeader(b, sampleSeed)
	return h, err
}

func encodeRecord(entry raft.Log) []byte {
	var h RecordHeader
	h.Encode(&entry, sampleSeed)
	return append(append(h[:], entry.Data...), entry.Extensions...)
}

func decodeRecord(b []byte) (entry raft.Log, err error) {
	err = DecodeRecord(b, sampleSeed, sampleEntry.Index, &entry)
	return entry, err
}

func encodeValueHead(h ValueHead) []byte { return h.Append(nil, sampleValueSeed) }

func decodeValueHead(b []byte) (ValueHead, error) { return DecodeValueHead(b, sampleValueSeed) }

func encodeSlot(s Slot) []byte {
	b := make([]byte, SlotSize)
	s.Put(b, sampleSalt, sampleSlotN)
	return b
}

func decodeSlot(b []byte) (Slot, error) {
	s, ok := DecodeSlot(b, sampleSalt, sampleSlotN)
	if !ok {
		return s, ErrInvalid
	}
	return s, nil
}

func decodeImage(b []byte) (ImageHeader, error) { return DecodeImageHeader(b, MetaMagic) }

// resealed returns b cut or padded to size, with its last four bytes made the
// checksum of the rest.
func resealed(b []byte, size int, seed uint32) []byte {
	body := make([]byte, size-4)
	copy(body, b)
	return appendSum(body, 0, seed)
}
