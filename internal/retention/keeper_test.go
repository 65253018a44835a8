package retention

import (
	"bytes"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// world is a Keeper on the log 1 to 20, and stands in for its cluster and its snapshots.
type world struct {
	*Keeper
	raft.SnapshotStore
	log      *journaltest.Journal
	lines    bytes.Buffer
	listed   []*raft.SnapshotMeta
	follower string
	needs    uint64
}

func (w *world) List() ([]*raft.SnapshotMeta, error)     { return w.listed, nil }
func (w *world) Neediest(time.Duration) (string, uint64) { return w.follower, w.needs }

func newWorld(t *testing.T, p Policy) *world {
	w := &world{log: journaltest.Open(t, simdisk.New())}
	w.log.Add(1, 20)
	logger := hclog.New(&hclog.LoggerOptions{Output: &w.lines})
	w.Keeper = New(around(w.log, logger), w, newPool(1, math.MaxInt64))
	p.Snapshots = w
	require.NoError(t, w.SetPolicy(p))
	return w
}

// around returns the contents of a plain store with the given journal.
func around(j *journaltest.Journal, logger hclog.Logger) *ondisk.Store {
	config := ondisk.Config{Config: j.Config, Limits: journaltest.Limits}
	config.Logger = logger
	return &ondisk.Store{Config: config, Log: &j.Reader, Journal: j.Journal}
}

// list makes the snapshot store list snapshots of one term.
func (w *world) list(term uint64, indexes ...uint64) {
	w.listed = nil
	for _, index := range indexes {
		w.listed = append(w.listed, &raft.SnapshotMeta{Index: index, Term: term})
	}
}

func (w *world) warnings(part string) int { return strings.Count(w.lines.String(), part) }

func TestAppendsDoNotWaitForTheHoldsToBeWritten(t *testing.T) {
	for name, writeHolds := range map[string]func(*world) error{
		"a hold is placed": func(w *world) error { return w.Hold("feed", 6) },
		"a hold is lost":   func(w *world) error { w.list(2, 15); return w.DeleteRange(1, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, Policy{})
				require.NoError(t, w.Hold("feed", 5))
				w.log.Disk.SetHook(func(op simdisk.Op) simdisk.Fault {
					if op.Kind == simdisk.Sync && filepath.Base(op.Name) == format.KeysName {
						time.Sleep(500 * time.Millisecond)
					}
					return simdisk.Fault{}
				})
				start, done := time.Now(), make(chan error, 2)
				go func() { done <- writeHolds(w) }()
				synctest.Wait()
				go func() { done <- w.DeleteRange(1, 10) }()
				synctest.Wait()

				w.log.Add(21, 21)
				require.Zero(t, time.Since(start))
				require.NoError(t, <-done)
				require.NoError(t, <-done)
				require.Equal(t, 500*time.Millisecond, time.Since(start), "the holds were written")
			})
		})
	}
}

func TestKeepForSnapshotsWarnsOfAShorterListAndThenFollowsIt(t *testing.T) {
	w := newWorld(t, Policy{KeepForSnapshots: true})
	w.list(1, 6, 4)
	require.NoError(t, w.DeleteRange(1, 6))
	for _, step := range [][2]uint64{{8, 4}, {8, 4}, {10, 4}, {12, 12}, {14, 14}} {
		w.list(1, step[0])
		require.NoError(t, w.DeleteRange(1, step[0]))
		require.Equal(t, [2]uint64{step[1], 20}, w.log.Bounds())
		require.Equal(t, 1, w.warnings("fewer snapshots"))
	}
}

func TestNoFloorKeepsEntryOneAndAHoldDoesWithOneWarning(t *testing.T) {
	floors := newWorld(t, Policy{KeepForSnapshots: true, MinEntries: 100, MinAge: time.Hour})
	require.NoError(t, floors.DeleteRange(1, 10))
	require.NoError(t, floors.Hold("feed", 2))
	require.Equal(t, [2]uint64{2, 20}, floors.log.Bounds())
	require.Empty(t, floors.lines.String())

	held := newWorld(t, Policy{})
	for range 2 {
		require.NoError(t, held.Hold("feed", 1))
		require.NoError(t, held.DeleteRange(1, 10))
	}
	require.Equal(t, [2]uint64{1, 20}, held.log.Bounds())
	require.Equal(t, 1, held.warnings("start it at 2"))
}

func TestAnInstallLosesAHoldThatWaitsBeyondTheLog(t *testing.T) {
	w := newWorld(t, Policy{})
	require.NoError(t, w.Hold("passed", 30))
	require.NoError(t, w.Hold("safe", 31))
	w.list(2, 30)
	require.NoError(t, w.DeleteRange(1, 20))
	require.Equal(t, []format.Hold{{Name: "passed", Index: 30, Lost: true}, {Name: "safe", Index: 31}}, w.log.Meta().Holds())

	// Raft deletes nothing from an empty log, so the next pass has to notice.
	w.list(2, 40)
	require.NoError(t, w.SetPolicy(Policy{}))
	require.True(t, w.log.Meta().Holds()[1].Lost)
}

func TestTheLogDoesNotResumeAfterWipedEntriesThatNoSnapshotCovers(t *testing.T) {
	for _, c := range []struct {
		snapshots []uint64
		next      uint64
		refused   bool
	}{{[]uint64{12}, 21, true}, {[]uint64{12}, 13, false}, {[]uint64{12}, 50, false}, {[]uint64{12, 20}, 21, false}, {nil, 21, false}} {
		w := newWorld(t, Policy{})
		w.list(2, c.snapshots...)
		require.NoError(t, w.DeleteRange(1, 20))
		if err := w.Append(journaltest.Batch(c.next, 2)); c.refused {
			require.ErrorContains(t, err, "raft has deleted the entry before it")
			require.Zero(t, w.log.Bounds())
		} else {
			require.NoError(t, err, "%v", c)
		}
	}
}

func TestAFollowerKeepsTheEntryThatItHasAndIsNamed(t *testing.T) {
	w := newWorld(t, Policy{KeepForFollowers: time.Minute})
	w.follower, w.needs = "slow", 7
	require.NoError(t, w.DeleteRange(1, 15))
	require.Equal(t, [2]uint64{7, 20}, w.log.Bounds())
	require.Equal(t, `follower "slow"`, w.Status().KeptBy)

	w.follower = ""
	g, err := w.moveMark()
	require.NoError(t, err)
	require.False(t, w.mustWatch(g))
	require.Equal(t, [2]uint64{16, 20}, w.log.Bounds())
}
