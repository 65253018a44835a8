package vfs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const block = pagedBlock

const pagedSize = 8 << 20

// paged is a mapping that records its last load, and cannot read from bad on.
type paged struct {
	Mapping
	bad    int64
	loaded [2]int64
}

func (p *paged) Bytes() []byte { return make([]byte, pagedSize) }

func (p *paged) Load(from, to int64, _ bool) error {
	p.loaded = [2]int64{from, to}
	if p.bad > 0 && to > p.bad {
		return ErrFault
	}
	return nil
}

func TestEveryBlockOfAReadMustHaveBeenLoadedAMomentAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newResidency(&paged{})
		require.NoError(t, r.load(63*block, 65*block, block, pagedSize))
		require.NoError(t, r.load(block, 3*block, block, pagedSize))
		for span, want := range map[[2]int64]bool{
			{block, 3 * block}: true, {block - 1, 2 * block}: false, {block, 3*block + 1}: false,
			{63 * block, 65 * block}: true, {63 * block, 65*block + 1}: false, {62 * block, 65 * block}: false,
		} {
			require.Equal(t, want, r.has(span[0], span[1]), "%v", span)
		}
		time.Sleep(2 * trustFor)
		require.False(t, r.has(block, 2*block))
	})
}

func TestReadsInOrderLoadAheadAsFarAsTheFileIsWritten(t *testing.T) {
	p := &paged{}
	r := newResidency(p)
	at := int64(100 * block)
	for _, blocks := range []int64{1, 4, 16, 64, 256, 256, 3} {
		require.NoError(t, r.load(at, at+10, block, 700*block-1))
		require.Equal(t, [2]int64{at, at + blocks*block}, p.loaded)
		at = p.loaded[1]
	}
}

func TestScatteredReadsLoadOnlyWhatTheyNeedUntilTheirWindowIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &paged{}
		r := newResidency(p)
		for _, at := range []int64{70 * block, 90 * block, 80 * block} {
			require.NoError(t, r.load(at+1, at+10, block, pagedSize))
			require.Equal(t, [2]int64{at, at + block}, p.loaded)
		}
		require.NoError(t, r.load(100*block, 101*block, block, pagedSize))
		require.True(t, r.has(64*block, 128*block))
	})
}

func TestABadBlockFailsOnlyTheReadsThatNeedIt(t *testing.T) {
	r := newResidency(&paged{bad: 20 * block})
	require.NoError(t, r.load(17*block, 18*block, 16*block, pagedSize))
	require.False(t, r.has(20*block, 21*block))
	require.ErrorIs(t, r.load(20*block, 21*block, 16*block, pagedSize), ErrFault)
}

func TestAWindowThatWasAllInMemoryIsTrustedAgainAfterOneLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newResidency(&paged{})
		require.NoError(t, r.load(pagedWindow, 2*pagedWindow, block, pagedSize))
		require.NoError(t, r.load(9*pagedWindow, 9*pagedWindow+1, block, pagedSize))
		time.Sleep(2 * trustFor)
		for window, want := range map[int64]bool{1: true, 9: false} {
			start := window * pagedWindow
			require.NoError(t, r.load(start+9*block, start+10*block, block, pagedSize))
			require.Equal(t, want, r.has(start, start+pagedWindow), "window %d", window)
		}
	})
}
