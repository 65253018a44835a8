package faults

import (
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/mounts"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The tests here shut a real file system down without a flush, and mount it
// again. They are the only ones in which the kernel's flush matters.

// gatedFS is the real file layer, with a gate that each flush passes first. A
// flush that the gate turns away succeeds and does nothing.
type gatedFS struct {
	vfs.OS
	gate func() bool
}

func (g *gatedFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	file, err := g.OS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return gatedFile{file, g}, nil
}

func (g *gatedFS) SyncDir(dir string, why vfs.Flush) error {
	if g.gate != nil && !g.gate() {
		return nil
	}
	return g.OS.SyncDir(dir, why)
}

type gatedFile struct {
	vfs.File
	fs *gatedFS
}

func (f gatedFile) Sync(why vfs.Flush) error {
	if f.fs.gate != nil && !f.fs.gate() {
		return nil
	}
	return f.File.Sync(why)
}

// loopStore is a store on a loop mount, and the state that it should be in.
type loopStore struct {
	t     *testing.T
	mount *mounts.Mount
	opts  lowtide.Options
	fs    gatedFS
	store *storetest.Store
	state script
}

func eachLoopStore(t *testing.T, test func(*loopStore)) {
	emulator.QEMU.Skip(t, "does not pass on the call that shuts a file system down")
	for _, kind := range []mounts.Kind{mounts.Ext4, mounts.XFS} {
		t.Run(string(kind), func(t *testing.T) {
			eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
				l := &loopStore{t: t, mount: mounts.New(t, kind, 32<<20), opts: opts, state: scriptAfter(0)}
				l.open()
				test(l)
			})
		})
	}
}

// open starts no background work, because a flush that overlaps a shutdown may
// report success and keep nothing.
func (l *loopStore) open() {
	l.fs.gate = nil
	l.store = openIn(l.t, filepath.Join(l.mount.Dir, "raft.db"), l.opts, storetest.Env{FS: &l.fs, Halt: storetest.Halt, Manual: true})
}

// work runs the script for some steps, and until the log has some length. The
// background work comes and goes, so that segments start on spares, on recycled
// files and on new ones.
func (l *loopStore) work(steps int) {
	for ; steps > 0 || len(l.state.terms) < 20; steps-- {
		next, call := l.state.next()
		require.NoError(l.t, call(l.store))
		if l.state = next; next.steps/32%2 == 1 {
			l.store.Chores()
		}
	}
}

// restart opens the store on the remounted file system, and reports whether the
// call that leads to next survived. If not, the store must be as it was before.
func (l *loopStore) restart(next script) (survived bool) {
	_ = l.store.Close() // it can only fail now
	l.mount.Remount()
	l.open()

	vote, err := l.store.GetUint64(termKey)
	require.True(l.t, err == nil || errors.Is(err, lowtide.ErrKeyNotFound), err)
	log, err := readLog(l.store)
	require.NoError(l.t, err)
	if survived = vote == next.vote && reflect.DeepEqual(log, next.log(0)); survived {
		l.state = next
	}
	requireLog(l.t, l.store, l.state.log(0))
	require.Equal(l.t, l.state.vote, vote)
	return survived
}

// lastCall is a call that a shutdown interrupts or follows. It moves the script
// on whether or not it succeeds.
type lastCall struct {
	name string
	do   func(*testing.T, *storetest.Store, *script) error
}

var lastCalls = []lastCall{
	{"an append", func(_ *testing.T, store *storetest.Store, s *script) error {
		return s.storeFrom(store, len(s.terms), 2)
	}},
	{"an overwrite", func(_ *testing.T, store *storetest.Store, s *script) error {
		return s.storeFrom(store, len(s.terms)-2, 2)
	}},
	{"a roll", func(t *testing.T, store *storetest.Store, s *script) error {
		before := store.Segments()
		active, count := before[len(before)-1], 0
		for room := active.Size - active.Length; room >= 0; count++ {
			room -= int64(len(scriptEntry(s.first+uint64(len(s.terms)+count), s.steps).Data)) + 1
		}
		err := s.storeFrom(store, len(s.terms), count)
		if after := store.Segments(); err == nil {
			require.Greater(t, after[len(after)-1].Seq, active.Seq)
		}
		return err
	}},
	{"a truncation", func(_ *testing.T, store *storetest.Store, s *script) error {
		s.terms = s.terms[:len(s.terms)-3]
		from := s.first + uint64(len(s.terms))
		_, err := storetest.Halts(func() error { return store.DeleteRange(from, from+2) })
		return err
	}},
	{"a compaction", func(_ *testing.T, store *storetest.Store, s *script) error {
		gone := len(s.terms) - 10
		s.first, s.terms = s.first+uint64(gone), s.terms[gone:]
		return store.DeleteRange(0, s.first-1)
	}},
	{"a vote", func(_ *testing.T, store *storetest.Store, s *script) error {
		s.vote = s.steps
		return store.SetUint64(termKey, s.vote)
	}},
}

// storeFrom keeps so many of the script's entries, and stores count after them.
func (s *script) storeFrom(store *storetest.Store, keep, count int) error {
	s.terms = slices.Concat(s.terms[:keep], slices.Repeat([]uint64{s.steps}, count))
	return store.StoreLogs(s.log(uint64(keep)))
}

// try makes the call with a gate on its flushes, and returns the state after it.
func (l *loopStore) try(call lastCall, gate func() bool) (script, error) {
	l.state.steps++ // a term that no entry or vote has yet
	next := l.state
	l.fs.gate = gate
	err := call.do(l.t, l.store, &next)
	l.fs.gate = nil
	return next, err
}

func TestAShutdownLosesNoCallThatReturned(t *testing.T) {
	eachLoopStore(t, func(l *loopStore) {
		for _, call := range slices.Repeat(lastCalls, effort(3, 1)) {
			l.work(effort(25, 5))
			next, err := l.try(call, nil)
			require.NoError(l.t, err)
			l.mount.Shutdown()
			require.True(l.t, l.restart(next), "%s is lost", call.name)
		}
	})
}

func TestAShutdownAtEachFlushLeavesACallWholeOrAbsent(t *testing.T) {
	if testing.Short() {
		t.Skip("it mounts a file system some dozens of times")
	}
	eachLoopStore(t, func(l *loopStore) {
		for _, call := range lastCalls {
			for flush, interrupted := 1, true; interrupted; flush++ {
				l.work(7)
				left := flush
				next, err := l.try(call, func() bool {
					if left--; left == 0 {
						l.mount.Shutdown()
					}
					return true
				})
				if interrupted = left <= 0; interrupted {
					require.True(l.t, l.restart(next) || err != nil, "%s returned nil and is lost", call.name)
				} else {
					require.NoError(l.t, err)
					l.state = next
				}
			}
		}
	})
}

// This is the control: if a shutdown kept what was never flushed, the tests
// above would pass whatever the store did.
func TestAShutdownLosesEachCallThatIsNotFlushed(t *testing.T) {
	eachLoopStore(t, func(l *loopStore) {
		for _, call := range lastCalls {
			// The kernel may happen to write its cache out just then.
			for tries, survived := 0, true; survived; tries++ {
				require.Less(l.t, tries, 3, "%s survives with no flush", call.name)
				l.work(5)
				next, err := l.try(call, func() bool { return false })
				require.NoError(l.t, err)
				l.mount.Shutdown()
				survived = l.restart(next)
			}
		}
	})
}
