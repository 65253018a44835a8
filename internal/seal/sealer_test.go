package seal_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
)

// bare is a wrapper that only pads, so that a test can learn the data key from the ring.
type bare struct{ padding int }

func (b bare) Wrap(key []byte) ([]byte, error)       { return append(key, make([]byte, b.padding)...), nil }
func (b bare) Unwrap(wrapped []byte) ([]byte, error) { return wrapped[:len(wrapped)-b.padding], nil }

func newSealer(t testing.TB) *seal.Sealer {
	s, err := seal.NewSealer(bare{})
	require.NoError(t, err)
	return s
}

func sealed(t testing.TB, s *seal.Sealer, entry raft.Log) *raft.Log {
	batch, err := logstate.NewBatch([]*raft.Log{&entry})
	require.NoError(t, err)
	stored, _, err := s.SealBatch(batch)
	require.NoError(t, err)
	require.Equal(t, format.RecordSize(stored.Entries[0]), stored.Bytes)
	return stored.Entries[0]
}

// This follows docs/format.md, and shares no code with the package.
func TestSealedBytesAreAsDocumented(t *testing.T) {
	older, le := newSealer(t).With(seal.Progress{Mixed: true, PlainThrough: 7}), binary.LittleEndian
	s := older.Succeeded(newSealer(t).For(9), 8)
	ring := s.Encoded()
	require.Len(t, ring, 64+48+16*20+16*32+28)
	marker, dataKey, slots, proof := ring[:12], ring[80:112], ring[112:432], ring[432:]
	open := func(label string, sealed, bound []byte) string {
		key, err := hkdf.Expand(sha256.New, dataKey, "lowtide "+label, 32)
		require.NoError(t, err)
		block, err := aes.NewCipher(key)
		require.NoError(t, err)
		gcm, err := cipher.NewGCM(block)
		require.NoError(t, err)
		plain, err := gcm.Open(nil, sealed[:12], sealed[12:], bound)
		require.NoError(t, err, label)
		return string(plain)
	}
	require.Equal(t, "c16c7445 07000000 0700000000000000 0200000000000000 0900000000000000", fmt.Sprintf(
		"%x %x %x %x %x", ring[:4], ring[12:16], ring[16:24], ring[24:32], ring[32:40]))
	require.Equal(t, "01000000 30000000", fmt.Sprintf("%x %x", ring[56:60], ring[60:64]))
	require.EqualValues(t, 2, format.RingGeneration(ring))
	require.Equal(t, le.AppendUint64(older.Encoded()[:12], 8), slots[:20])
	require.Equal(t, string(older.Encoded()[80:112])+string(make([]byte, 15*32)), open("ring 0", proof, ring[:432]))

	entry := sealed(t, s, raft.Log{Index: 3<<22 + 1, Term: 4, Type: raft.LogBarrier, Data: []byte("abc"), Extensions: []byte("xy"), AppendedAt: time.Unix(5, 6)})
	require.Equal(t, le.AppendUint32(slices.Clone(marker), 7), entry.Data[:16])
	bound, err := binary.Append(nil, le, struct {
		Index, Term, Seconds uint64
		Nanoseconds, Shape   uint32
		Type                 raft.LogType
	}{3<<22 + 1, 4, 5, 6, 7, raft.LogBarrier})
	require.NoError(t, err)
	require.Equal(t, "abcxy", open("entry 3", entry.Data[16:], bound))
	require.Equal(t, 3, s.DataSize(entry))

	value := s.SealValue("key", []byte("value"))
	require.Equal(t, marker, value[:12])
	require.Equal(t, "value", open(fmt.Sprint("value ", le.Uint32(value[12:])), value[16:], []byte("key")))
}

func TestEqualEntriesAreSealedDifferently(t *testing.T) {
	s, entry := newSealer(t), raft.Log{Index: 1, Data: []byte("the same")}
	require.NotEqual(t, sealed(t, s, entry).Data, sealed(t, s, entry).Data)
}

func TestRangesThatShareACacheSlotKeepTheirOwnKeys(t *testing.T) {
	writer := newSealer(t)
	reader, err := seal.Unlock(writer.Encoded(), bare{})
	require.NoError(t, err)
	var entries []*raft.Log
	for _, index := range []uint64{0, 1 << 26, 1 << 40, math.MaxUint64} {
		entries = append(entries, sealed(t, writer, raft.Log{Index: index}))
	}
	for _, entry := range slices.Backward(entries) {
		require.NoError(t, reader.OpenEntry(entry))
	}
}

func TestNoByteOfARingCanBeChanged(t *testing.T) {
	ring := newSealer(t).Succeeded(newSealer(t), 1).Encoded()
	for i := range ring {
		changed := bytes.Clone(ring)
		changed[i] ^= 1
		_, err := seal.Unlock(changed, bare{})
		require.Error(t, err, "byte %d", i)
	}
}

func TestAFingerprintIsAsDocumented(t *testing.T) {
	key := bytes.Repeat([]byte{1}, 32)
	keys, err := seal.Static(key, make([]byte, 32))
	require.NoError(t, err)
	want, err := hkdf.Expand(sha256.New, key, "lowtide key fingerprint", 8)
	require.NoError(t, err)
	s, err := seal.NewSealer(keys)
	require.NoError(t, err)
	require.Equal(t, want, s.Encoded()[48:56])
	require.Equal(t, fmt.Sprintf("%x", want), seal.FingerprintOf(keys).String())
	require.Empty(t, seal.FingerprintOf(bare{}).String())
}

func TestWrappedKeyMustFitTheMetaFile(t *testing.T) {
	_, err := seal.NewSealer(bare{2048 - 32})
	require.NoError(t, err)
	_, err = seal.NewSealer(bare{2048 - 31})
	require.ErrorIs(t, err, errs.ErrTooLarge)
}

func TestBatchMustFitAFrameOnceSealed(t *testing.T) {
	batch := logstate.Batch{Entries: []*raft.Log{{}}, Bytes: format.MaxBatch - format.SealOverhead + 1}
	_, _, err := newSealer(t).SealBatch(batch)
	require.ErrorIs(t, err, errs.ErrTooLarge)
}

func TestZeroRingHasSealedNothing(t *testing.T) {
	require.False(t, new(seal.KeyRing).Sealed(make([]byte, 100)))
}

func FuzzRing(f *testing.F) {
	f.Add(newSealer(f).Encoded())
	f.Add(newSealer(f).Succeeded(newSealer(f), 9).Encoded())
	f.Fuzz(func(t *testing.T, encoded []byte) {
		_, decodeErr := seal.DecodeKeyRing(encoded)
		if s, err := seal.Unlock(encoded, bare{}); err == nil {
			require.NoError(t, decodeErr)
			_, err = seal.Unlock(s.Encoded(), bare{})
			require.NoError(t, err)
		}
	})
}

// Each input is sealed and must come back. Then junk is laid over its sealed form, which
// keeps the marker within the fuzzer's reach, and it must be refused.
func FuzzSealed(f *testing.F) {
	f.Add(uint64(1), []byte("data"), []byte("extensions"), uint8(12), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add(uint64(0), []byte{}, []byte{}, uint8(40), []byte{1})
	s := newSealer(f)
	f.Fuzz(func(t *testing.T, index uint64, data, extensions []byte, at uint8, junk []byte) {
		spoil := func(good []byte) (bad []byte, differs bool) {
			start := min(int(at), len(good))
			bad = slices.Concat(good[:start], junk, good[min(start+len(junk), len(good)):])
			return bad, !bytes.Equal(bad, good)
		}
		want := raft.Log{Index: index, Data: data, Extensions: extensions}
		good := sealed(t, s, want)
		bad, differs := spoil(good.Data)
		require.NoError(t, s.OpenEntry(good))
		require.Equal(t, want, *good)
		spoiled := &raft.Log{Index: index, Data: bad}
		require.GreaterOrEqual(t, s.DataSize(spoiled), 0)
		require.Equal(t, differs, s.OpenEntry(spoiled) != nil)

		value := s.SealValue("key", data)
		bad, differs = spoil(value)
		_, err := s.OpenValue("key", bad)
		require.Equal(t, differs, err != nil)
	})
}

func BenchmarkSealBatch(b *testing.B) {
	for _, size := range []int{256, 16 << 10} {
		b.Run(fmt.Sprint("64x", size), func(b *testing.B) {
			s, batch := newSealer(b), logstate.Batch{Entries: slices.Repeat([]*raft.Log{{Data: make([]byte, size)}}, 64)}
			b.ReportAllocs()
			b.SetBytes(int64(64 * size))
			for b.Loop() {
				_, buffer, err := s.SealBatch(batch)
				if err != nil {
					b.Fatal(err)
				}
				buffer.Release()
			}
		})
	}
}
