package meta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// reseal mends an image's two checksums, so that mutations reach the code
// behind them.
func reseal(image []byte) {
	le, payload := binary.LittleEndian, image[format.ImageHeaderSize:]
	length := min(int64(le.Uint32(image[40:])), int64(len(payload)))
	le.PutUint32(image[44:], format.Sum(0, payload[:length]))
	le.PutUint32(image[48:], format.Sum(0, image[:48]))
}

// FuzzRead lays two images in a file of two blocks, seals those that the bits
// of sealed name, and cuts the file to size.
func FuzzRead(f *testing.F) {
	image := func(generation uint64, payload string) []byte {
		header := format.ImageHeader{Store: 1, Generation: generation, Capacity: format.BlockSize}
		return format.AppendImage(nil, format.MetaMagic, header, []byte(payload))
	}
	f.Add(image(2, "new"), image(1, "old"), uint8(3), uint16(2*format.BlockSize))
	f.Add([]byte("torn"), image(1, "old"), uint8(2), uint16(2*format.BlockSize))
	f.Add(image(2, "new"), image(1, "old"), uint8(0), uint16(100))
	huge := image(2, "new")
	binary.LittleEndian.PutUint32(huge[20:], 1<<30)
	binary.LittleEndian.PutUint32(huge[40:], 1<<28)
	f.Add(huge, huge, uint8(3), uint16(2*format.BlockSize))

	f.Fuzz(func(t *testing.T, first, second []byte, sealed uint8, size uint16) {
		file := make([]byte, 3*format.BlockSize)
		for i, image := range [][]byte{first, second} {
			block := file[i*format.BlockSize:][:format.BlockSize]
			if copy(block, image); sealed>>i&1 != 0 {
				reseal(block)
			}
		}
		file = file[:min(int(size), len(file))]
		disk := simdisk.New()
		spec := specOn(disk)
		require.NoError(t, disk.WriteFile(spec.Path, file))

		var found Image
		var err error
		heaptest.Bounded(t, len(file), func() { found, err = ReadPair(spec) })
		if errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrNewerFormat) {
			return
		}
		require.NoError(t, err)
		require.True(t, bytes.HasPrefix(file[found.side*found.Capacity+format.ImageHeaderSize:], found.Payload) || found.Doubled)
		if found.Capacity > 1<<16 {
			return // ResumePair would make a file of twice that
		}
		_, err = ResumePair(spec, found)
		require.NoError(t, err)
		again, err := ReadPair(specOn(disk.PowerCut(0)))
		require.NoError(t, err)
		require.Equal(t, found.Payload, again.Payload)
	})
}
