package offline

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
)

// The tests against the real raft-wal are in test/migrations.

// withCommits gives each commit frame that the frames lead to its right checksum.
func withCommits(w walFrames) walFrames {
	w = bytes.Clone(w)
	for start := 0; ; {
		end, _ := w.batch(start)
		if end == 0 {
			return w
		}
		le.PutUint32(w[end-4:], crc32.Checksum(w[start:end-walFrameHeader], castagnoli))
		start = end
	}
}

func FuzzWALSegment(f *testing.F) {
	seed, _ := binary.Append(nil, le, [...]uint64{walMagic, 1, 0, walBinaryCodec})
	at, _ := time.Unix(1, 2).UTC().MarshalBinary()
	for index := range byte(3) {
		seed = append(seed, walEntry, 0, 0, 0, 22, 0, 0, 0, index+1, 1, 0, 1, 'd', 1, 'e')
		seed = append(append(seed, at...), 0, 0, walCommit, 0, 0, 0, 0, 0, 0, 0)
	}
	seed = append(seed, walIndex, 0, 0, 0, 12, 0, 0, 0, 32, 0, 0, 0, 72, 0, 0, 0, 112, 0, 0, 0, 0, 0, 0, 0)
	f.Add(seed, uint8(0), uint8(0), uint32(0), true)
	f.Add(seed, uint8(1), uint8(2), uint32(160), true)
	f.Add([]byte(withCommits(seed)), uint8(0), uint8(4), uint32(1<<32-1), false)

	f.Fuzz(func(t *testing.T, data []byte, deleted, live uint8, indexStart uint32, mend bool) {
		w, s := walFrames(data), walSegment{BaseIndex: 1, MinIndex: 1 + uint64(deleted), Codec: walBinaryCodec}
		if mend {
			w = withCommits(w)
		}
		if live > 0 {
			s.MaxIndex, s.IndexStart, s.SealTime = uint64(deleted)+uint64(live), indexStart, time.Unix(1, 0)
			s.eachSize(w, func(size int64) { require.LessOrEqual(t, uint64(size), uint64(len(w))) })
		}
		next := s.MinIndex
		err := (&walReader{Source: new(Source)}).scan(s, w, func(entry *raft.Log) error {
			require.Equal(t, next, entry.Index)
			next++
			return nil
		})
		if err != nil {
			require.True(t, errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported), err)
		} else if live > 0 {
			require.Equal(t, s.MaxIndex+1, next)
		}
	})
}
