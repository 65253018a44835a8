package index

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// reseal mends the checksums of an index file's header and checkpoint, so that
// mutations reach the code behind them.
func reseal(file []byte) {
	le := binary.LittleEndian
	count := le.Uint32(file[20:])
	checkpoint := file[min(format.HintOffset(count, count), int64(len(file))):]
	le.PutUint32(file[32:], format.Sum(0, checkpoint))
	le.PutUint32(file[36:], format.Sum(0, file[:36]))
}

func FuzzReadClosing(f *testing.F) {
	const salt, length = 7, 512
	for _, claimed := range []int64{5, 1 << 30} {
		header := format.IndexHeader{Salt: salt, Length: length, Count: 1, Chain: 9, CheckpointLength: claimed}
		f.Add(append(append(header.Append(nil), make([]byte, format.SlotSize+format.HintSize)...), "state"...), true)
	}
	f.Fuzz(func(t *testing.T, file []byte, resummed bool) {
		if file = bytes.Clone(file); resummed && len(file) >= format.IndexHeaderSize {
			reseal(file)
		}
		disk := simdisk.New()
		seg := dirOn(disk).Segment(format.SegmentHeader{Salt: salt, File: 3})
		require.NoError(t, disk.WriteFile(pathOf(seg), file))

		var closing Closing
		var ok bool
		heaptest.Bounded(t, len(file), func() { closing, ok = ReadClosing(seg, length) })
		require.Zero(t, disk.Handles())
		if !ok {
			return
		}
		header := format.IndexHeader{
			Salt: salt, Length: length, Count: closing.Count, Chain: closing.Chain,
			CheckpointLength: int64(len(closing.Checkpoint)), CheckpointSum: format.Sum(0, closing.Checkpoint),
		}
		require.Equal(t, file[:format.IndexHeaderSize], header.Append(nil))
		require.Equal(t, file[format.HintOffset(closing.Count, closing.Count):], closing.Checkpoint)
	})
}
