package boltfile

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// usualEntries has numbers and strings of each size, in both time formats.
func usualEntries(t *testing.T) (values [][]byte) {
	sizes := []int{0, 1, 31, 32, 255, 256, 65535, 65536}
	for i, n := range []uint64{0, 127, 128, 255, 256, 65536, math.MaxUint32 + 1, math.MaxUint64} {
		entry := raft.Log{
			Index: n, Term: math.MaxUint64 - n, Type: raft.LogType(n), AppendedAt: time.Unix(1_700_000_000, int64(i+1)),
			Data: bytes.Repeat([]byte{byte(i)}, sizes[i]),
		}
		if i%2 == 1 {
			entry.Data, entry.Extensions = nil, entry.Data
		}
		for _, newTimes := range []bool{false, true} {
			value, err := NewEncoder(newTimes).Encode(entry)
			require.NoError(t, err)
			values = append(values, value)
		}
	}
	return values
}

// requireAsTheLibrary reports whether value has the usual form.
func requireAsTheLibrary(t *testing.T, value []byte) bool {
	var got, want raft.Log
	if !decodeUsual(value, &got) {
		return false
	}
	library := codec.NewDecoderBytes(value, reading)
	require.NoError(t, library.Decode(&want))
	require.Equal(t, len(value), library.NumBytesRead())
	require.Equal(t, want, got)
	return true
}

func TestAUsualEntryDecodesAsInTheLibraryWhateverBecomesOfAByte(t *testing.T) {
	for _, value := range usualEntries(t) {
		require.True(t, requireAsTheLibrary(t, value))
		if len(value) > 200 {
			continue
		}
		for at := range value {
			require.False(t, requireAsTheLibrary(t, value[:at]))
			for b := range 256 {
				changed := bytes.Clone(value)
				changed[at] = byte(b)
				requireAsTheLibrary(t, changed)
			}
		}
	}
}
