package main

import (
	"errors"
	"io"
	"net"
	"net/rpc"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATurnFailsIfAnyNodeAppliedOtherWrites(t *testing.T) {
	e := tinyEnv(t)
	require.NoError(t, e.scoped(func() error {
		c, err := e.startCluster(0, setup{nodes: 3, history: shape{4, smallEntry}})
		require.NoError(t, err)
		turn := writing(inBursts(2, 3), smallEntry)
		require.NoError(t, turn(e, c, new(sample)))
		assert.EqualValues(t, 4+2*3, c.acknowledged.total().Entries)

		c.acknowledged.add([]byte("written"))
		require.NoError(t, c.leader.Apply([]byte("another"), 0).Error())
		err = turn(e, c, new(sample))
		for _, id := range []string{"1", "2", "3"} {
			assert.ErrorContains(t, err, "node "+id+" has applied 17 commands")
		}
		return nil
	}))
}

func TestAFollowerEndsWithItsInputEvenDuringACall(t *testing.T) {
	e := tinyEnv(t)
	var endless func() error
	require.NoError(t, e.scoped(func() error {
		f, err := e.newFollower(NodeSpec{ID: "1"})
		require.NoError(t, err)
		endless = f.begin("AwaitApplied", uint64(1), new(time.Time))
		return nil
	}))
	err := endless()
	require.Error(t, err)
	assert.NotErrorAs(t, err, new(rpc.ServerError), "the follower stayed to answer")
	requireEmpty(t, e.dir)
}

// play runs one turn on a fake clock. Its window lasts from 50 ms to 350 ms. A write takes
// 1 ms, but one that begins from stall on is not answered before resume.
func play(t *testing.T, clients pattern, stall, resume time.Duration) *sample {
	s := new(sample)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		write := func() error {
			if now := time.Since(start); now >= stall {
				time.Sleep(resume - now)
			}
			time.Sleep(time.Millisecond)
			return nil
		}
		require.NoError(t, clients(&env{scale: scale{turn: 100 * time.Millisecond}, ctx: t.Context()}, write, s))
	})
	return s
}

func TestAnOpenLoopCountsEveryWriteThatAStallHoldsUp(t *testing.T) {
	s := play(t, atRate(1000), 100*time.Millisecond, 300*time.Millisecond)
	assert.Equal(t, 300, s.calls)
	assert.Equal(t, 51_000.0, s.median())
	assert.Equal(t, 201_000.0, s.quantile(1))
}

func TestASteadyLoadCountsAWriteThatOutlastsItsWindow(t *testing.T) {
	s := play(t, steadily(2), 349*time.Millisecond, time.Second)
	assert.Equal(t, 500.0, s.pace())
	assert.Equal(t, 652_000.0, s.quantile(1))
}

func TestABurstLastsUntilItsTailIsAnswered(t *testing.T) {
	s := play(t, inBursts(8, 4), 3*time.Millisecond, 99*time.Millisecond)
	assert.Equal(t, 32, s.calls)
	assert.Equal(t, 100*time.Millisecond, s.window)
}

func TestAFailedWriteFailsTheTurn(t *testing.T) {
	refused := errors.New("refused")
	for _, clients := range []pattern{inBursts(2, 2), steadily(2), atRate(1000)} {
		assert.ErrorIs(t, clients(tinyEnv(t), func() error { return refused }, new(sample)), refused)
	}
}

func TestADistantLinkDelaysEachWriteAndCarriesManyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay = 10 * time.Millisecond
		near, far := net.Pipe()
		conn := newDistantConn(near, delay)
		defer conn.Close()
		start := time.Now()
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range byte(3) {
				_, err := conn.Write([]byte{i})
				assert.NoError(t, err)
				time.Sleep(time.Millisecond)
			}
		})
		for i := range byte(3) {
			got := make([]byte, 1)
			_, err := io.ReadFull(far, got)
			require.NoError(t, err)
			assert.Equal(t, i, got[0])
			assert.Equal(t, delay+time.Duration(i)*time.Millisecond, time.Since(start))
		}
		wg.Wait()
	})
}
