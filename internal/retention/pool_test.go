package retention

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func newPool(workers int, bytesPerSecond int64) *Pool {
	return NewPool(PoolConfig{Workers: workers, BytesPerSecond: bytesPerSecond, InWindow: func(time.Time) bool { return true }, Snapshots: 2})
}

// diary records what happened, and at which second.
type diary struct {
	mu      sync.Mutex
	start   time.Time
	names   []string
	seconds []int
}

func newDiary() *diary { return &diary{start: time.Now()} }

func (d *diary) note(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.names, d.seconds = append(d.names, name), append(d.seconds, int(time.Since(d.start)/time.Second))
}

func (d *diary) after(wait time.Duration) (names []string, seconds []int) {
	time.Sleep(wait)
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.names, d.seconds
}

func join(t *testing.T, p *Pool, reclaimable int64, interval time.Duration, clean func(Permit) result) *member {
	m := &member{pool: p, clean: clean, reclaimable: func() int64 { return reclaimable }, interval: interval}
	m.Join()
	t.Cleanup(m.Leave)
	return m
}

func TestTheStoreWithTheMostToReclaimGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newPool(2, math.MaxInt64), newDiary()
		for _, store := range []struct {
			name  string
			bytes int64
			takes time.Duration
		}{{"first", 0, time.Second}, {"slow", 0, time.Minute}, {"small", 1 << 20, time.Second}, {"large", 9 << 20, time.Second}, {"middle", 5 << 20, time.Second}} {
			join(t, p, store.bytes, time.Hour, func(Permit) result {
				d.note(store.name)
				time.Sleep(store.takes)
				return result{Freed: store.bytes}
			}).Wake()
			synctest.Wait()
		}
		require.Equal(t, PoolStats{Stores: 5, Waiting: 3, Running: 2}, p.Stats())

		names, seconds := d.after(2 * time.Minute)
		require.Equal(t, []string{"first", "slow", "large", "middle", "small"}, names)
		require.Equal(t, []int{0, 0, 1, 2, 3}, seconds)
		require.Equal(t, PoolStats{Stores: 5, Passes: 5, FreedBytes: 15 << 20, PassTime: 64 * time.Second}, p.Stats())
	})
}

func TestAStoreWithNothingToReclaimIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newPool(1, math.MaxInt64), newDiary()
		var greedy *member
		greedy = join(t, p, 10*patience, time.Hour, func(Permit) result {
			time.Sleep(time.Second)
			greedy.Wake()
			return result{}
		})
		greedy.Wake()
		join(t, p, 0, time.Hour, func(Permit) result { d.note("modest"); return result{} }).Wake()
		names, _ := d.after(time.Minute)
		require.Equal(t, []string{"modest"}, names)
	})
}

func TestAQuietStoreRestsUntilItIsStirred(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDiary()
		m := join(t, newPool(1, math.MaxInt64), 0, 10*time.Second, func(Permit) result { d.note(""); return result{Quiet: true} })
		time.Sleep(100 * time.Second)
		m.Changed()
		_, seconds := d.after(time.Hour)
		require.Equal(t, []int{10, 110}, seconds)
	})
}

func TestAFailingStoreBacksOffAndStopsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, failing, healthy := newPool(1, math.MaxInt64), newDiary(), newDiary()
		join(t, p, 0, time.Second, func(Permit) result { failing.note(""); return result{Failed: true} })
		join(t, p, 0, 20*time.Second, func(Permit) result { healthy.note(""); return result{} })
		_, seconds := failing.after(64 * time.Second)
		require.Equal(t, []int{1, 3, 7, 15, 31, 47, 63}, seconds)
		_, seconds = healthy.after(0)
		require.Equal(t, []int{20, 40, 60}, seconds)
		require.EqualValues(t, 7, p.Stats().Failures)
	})
}

func TestRemovalsKeepToThePaceWithoutHoldingAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d, files := newPool(1, 100), newDiary(), 3
		join(t, p, 900, time.Hour, func(pass Permit) result {
			for ; files > 0 && pass.Allow(300); files-- {
				d.note("removal")
			}
			return result{}
		}).Wake()
		time.Sleep(time.Second)
		join(t, p, 0, time.Hour, func(Permit) result { d.note("other"); return result{} }).Wake()

		names, seconds := d.after(time.Minute)
		require.Equal(t, []string{"removal", "other", "removal", "removal"}, names)
		require.Equal(t, []int{0, 1, 3, 6}, seconds)
	})
}

func TestIdleTimeEarnsNoRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(1, 100)
		for _, bytes := range []int64{1 << 30, 300, 100} {
			time.Sleep(time.Hour)
			require.True(t, p.allow(bytes))
			time.Sleep(time.Duration(bytes)*time.Second/100 - time.Millisecond)
			require.False(t, p.allow(1), "before %d bytes are paid for", bytes)
		}
	})
}

func TestLeaveWaitsForThePassAndEndsAllOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newPool(1, math.MaxInt64), newDiary()
		m := &member{pool: p, interval: time.Second, reclaimable: func() int64 { return 0 }, clean: func(Permit) result {
			time.Sleep(5 * time.Second)
			d.note("pass")
			return result{}
		}}
		m.Join()
		m.Wake()
		m.Leave()
		d.note("left")
		m.Wake()
		m.Changed()
		names, _ := d.after(time.Hour)
		require.Equal(t, []string{"pass", "left"}, names)
		require.Zero(t, p.Stats().Stores)
	})
}

func TestSnapshotTurnsAreLimitedAndEndWithTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newPool(1, math.MaxInt64), newDiary()
		release, err := p.AcquireSnapshot(t.Context())
		require.NoError(t, err)
		time.AfterFunc(3*time.Second, release)
		stuck, cancel := context.WithTimeout(t.Context(), 7*time.Second)
		defer cancel()
		_, err = p.AcquireSnapshot(stuck)
		require.NoError(t, err)

		for range 2 {
			_, err = p.AcquireSnapshot(t.Context())
			require.NoError(t, err)
			d.note("")
		}
		_, seconds := d.after(0)
		require.Equal(t, []int{3, 7}, seconds)
		_, err = p.AcquireSnapshot(stuck)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
