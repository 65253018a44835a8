package snapdir

import (
	"hash/crc64"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePlainSumIsRaftsAtEveryLengthAndInAnyPieces(t *testing.T) {
	state := make([]byte, 5*longRing)
	must(rand.NewChaCha8([32]byte{}).Read(state))
	for _, edge := range []int{12, shortRing, 2 * shortRing, longRing, shortRing + longRing, 4 * longRing} {
		for length := edge - 12; length < edge+4; length++ {
			want := crc64.New(crc64.MakeTable(crc64.ECMA))
			must(want.Write(state[:length]))
			for _, most := range []int64{int64(length), math.MaxInt64} {
				sum := newPlainSum(most)
				for piece := range slices.Chunk(state[:length], 1+rand.N(1+length)) {
					sum.add(piece)
				}
				require.Equal(t, want.Sum(nil), sum.sum(), "%d bytes of at most %d", length, most)
			}
		}
	}
}

func BenchmarkPlainSum(b *testing.B) {
	sum, piece := newPlainSum(math.MaxInt64), make([]byte, plainChunk)
	b.SetBytes(plainChunk)
	for b.Loop() {
		sum.add(piece)
	}
}
