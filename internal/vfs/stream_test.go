package vfs

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAStreamHasAllThatItWasGivenInAnyPieces(t *testing.T) {
	all := make([]byte, 3*streamPart+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all)
	for _, size := range []int{0, 1, streamPart, streamPart + 1, len(all)} {
		for _, piece := range []int{999, streamPart, len(all)} {
			name := filepath.Join(t.TempDir(), "f")
			s, err := CreateStream(OS{}, name)
			require.NoError(t, err)
			for p := range slices.Chunk(all[:size], piece) {
				n, err := s.Write(p)
				require.NoError(t, err)
				require.Len(t, p, n)
			}
			require.NoError(t, s.Finish("test"))
			require.NoError(t, s.Close())
			got, err := os.ReadFile(name)
			require.NoError(t, err)
			require.True(t, bytes.Equal(all[:size], got), "%d bytes in pieces of %d", size, piece)
		}
	}
}

func TestAStreamLosesNoError(t *testing.T) {
	name := filepath.Join(t.TempDir(), "f")
	require.NoError(t, os.WriteFile(name, nil, 0o600))
	readOnly, err := os.Open(name)
	require.NoError(t, err)
	defer readOnly.Close()
	for _, size := range []int{1, streamPart, 3 * streamPart} {
		require.Error(t, Eagerly(readOnly, func(out io.Writer) error {
			_, _ = out.Write(make([]byte, size))
			return nil
		}), size)
	}
}
