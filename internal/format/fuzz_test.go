package format

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
)

// codec is a decoder under fuzzing.
type codec[T any] struct {
	decode func([]byte) (T, error)
	encode func(T) []byte // nil if a value is not enough to encode
	// reseal mends the checksum, so that mutations reach the code behind it.
	reseal func([]byte) []byte
	// promise checks what callers take for granted about a decoded value.
	promise func(*testing.T, T)
}

func (c codec[T]) fuzz(f *testing.F, seed []byte) {
	f.Add(seed)
	f.Add(seed[:len(seed)/2])
	// Each field in turn claims the most that it can.
	for i := range len(seed) - 3 {
		huge := bytes.Clone(seed)
		le.PutUint32(huge[i:], 0x7fffffff)
		f.Add(huge)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		c.check(t, b)
		if c.reseal != nil {
			c.check(t, c.reseal(b))
		}
	})
}

func (c codec[T]) check(t *testing.T, b []byte) {
	var value T
	var err error
	heaptest.Bounded(t, len(b), func() { value, err = c.decode(b) })
	if errors.Is(err, ErrInvalid) || errors.Is(err, errs.ErrNewerFormat) {
		return
	}
	require.NoError(t, err)
	if c.promise != nil {
		c.promise(t, value)
	}
	if c.encode != nil {
		again, err := c.decode(c.encode(value))
		require.NoError(t, err)
		require.Equal(t, value, again)
	}
}

func encoded[T interface{ Append([]byte) []byte }](value T) []byte { return value.Append(nil) }

func sealer(size int, seed uint32) func([]byte) []byte {
	return func(b []byte) []byte { return resealed(b, size, seed) }
}

func FuzzSegmentHeader(f *testing.F) {
	codec[SegmentHeader]{
		decode: DecodeSegmentHeader, encode: encoded[SegmentHeader], reseal: sealer(SegmentHeaderSize, 0),
	}.fuzz(f, encoded(sampleSegment))
}

func FuzzFrameHeader(f *testing.F) {
	codec[FrameHeader]{
		decode: decodeFrame, encode: encodeFrame, reseal: sealer(FrameHeaderSize, sampleSeed),
		promise: func(t *testing.T, h FrameHeader) {
			require.Contains(t, []Kind{KindCheckpoint, KindBatch, KindDeletion, KindMove}, h.Kind)
			require.Equal(t, h.Kind.HasRecords(), h.Count > 0)
			require.LessOrEqual(t, int64(h.Count), h.Length/RecordHeaderSize)
		},
	}.fuzz(f, encodeFrame(sampleFrame))
}

func FuzzRecord(f *testing.F) {
	reseal := func(b []byte) []byte {
		if b = bytes.Clone(b); len(b) >= RecordSumSize {
			le.PutUint32(b, Sum(sampleSeed, b[RecordSumSize:]))
		}
		return b
	}
	codec[raft.Log]{decode: decodeRecord, encode: encodeRecord, reseal: reseal}.fuzz(f, encodeRecord(sampleEntry))
}

func FuzzDeletion(f *testing.F) {
	codec[Deletion]{
		decode: DecodeDeletion, encode: encoded[Deletion],
		promise: func(t *testing.T, d Deletion) { require.LessOrEqual(t, d.Marks.Effective, d.Marks.Requested) },
	}.fuzz(f, encoded(sampleDeletion))
}

func FuzzCheckpoint(f *testing.F) {
	codec[Checkpoint]{
		decode: DecodeCheckpoint, encode: encoded[Checkpoint],
		promise: func(t *testing.T, cp Checkpoint) {
			require.Len(t, encoded(cp), int(CheckpointSize(len(cp.Segments), len(cp.Extents))))
			for i, e := range cp.Extents {
				at := slices.IndexFunc(cp.Segments, func(s SegmentRef) bool { return s.File == e.File })
				require.NotEqual(t, -1, at, "the extent's segment is listed")
				require.LessOrEqual(t, int64(e.Slot)+int64(e.Count), int64(cp.Segments[at].Count))
				require.True(t, e.Count > 0 && e.First <= e.Last && (i == 0 || cp.Extents[i-1].Last < e.First))
			}
		},
	}.fuzz(f, encoded(sampleCheckpoint))
}

func FuzzIndexHeader(f *testing.F) {
	codec[IndexHeader]{
		decode: DecodeIndexHeader, encode: encoded[IndexHeader], reseal: sealer(IndexHeaderSize, 0),
	}.fuzz(f, encoded(sampleIndex))
}

func FuzzSlot(f *testing.F) {
	codec[Slot]{
		decode: decodeSlot, encode: encodeSlot, reseal: sealer(SlotSize, Seed(sampleSalt, sampleSlotN)),
	}.fuzz(f, encodeSlot(sampleSlot))
}

func FuzzImageHeader(f *testing.F) {
	codec[ImageHeader]{
		decode: decodeImage, reseal: sealer(ImageHeaderSize, 0),
		promise: func(t *testing.T, h ImageHeader) {
			require.LessOrEqual(t, ImageHeaderSize+h.Length, h.Capacity)
			again, err := decodeImage(AppendImage(nil, MetaMagic, h, nil))
			require.NoError(t, err)
			h.Length, h.Sum = 0, 0
			require.Equal(t, h, again)
		},
	}.fuzz(f, AppendImage(nil, MetaMagic, sampleImage, []byte("abc")))
}

func FuzzMeta(f *testing.F) {
	codec[Meta]{decode: DecodeMeta, encode: encoded[Meta]}.fuzz(f, encoded(sampleMeta))
}

func FuzzKeys(f *testing.F) {
	f.Add(encoded(Keys{Values: sampleValuesRef}))
	codec[Keys]{
		decode: DecodeKeys, encode: encoded[Keys],
		promise: func(t *testing.T, k Keys) {
			require.True(t, k.Values == ValuesRef{} || k.Values.Generation > 0 && k.Values.Length >= 0)
		},
	}.fuzz(f, encoded(sampleKeys))
}

func FuzzValueHead(f *testing.F) {
	reseal := func(b []byte) []byte {
		if b = bytes.Clone(b); len(b) >= 4 {
			le.PutUint32(b, Sum(sampleValueSeed, b[4:]))
		}
		return b
	}
	codec[ValueHead]{
		decode: decodeValueHead, encode: encodeValueHead, reseal: reseal,
		promise: func(t *testing.T, h ValueHead) { require.True(t, len(h.Key) <= MaxKey && h.Length <= MaxStoredValue) },
	}.fuzz(f, encodeValueHead(sampleValueHead))
}

func FuzzHistory(f *testing.F) {
	codec[History]{decode: DecodeHistory, encode: encoded[History]}.fuzz(f, encoded(sampleHistory))
}

func FuzzNames(f *testing.F) {
	for _, name := range []string{"000007.seg", "000007.idx", "reserve-1.seg", "4294967295.seg", "+00007.seg"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if n, ok := ParseSegmentName(name); ok {
			require.NotZero(t, n)
			require.Equal(t, name, n.SegmentName())
			again, ok := ParseIndexName(n.IndexName())
			require.True(t, ok && again == n)
		}
		if n, ok := ParseIndexName(name); ok {
			require.NotZero(t, n)
			require.Equal(t, name, n.IndexName())
			again, ok := ParseSegmentName(n.SegmentName())
			require.True(t, ok && again == n)
		}
	})
}
