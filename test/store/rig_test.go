package store

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// rig is a store on a simulated disk, with its background work running on
// synctest's clock, and a stand-in for raft's snapshots.
type rig struct {
	*storetest.Store
	t     *testing.T
	disk  *simdisk.Disk
	shelf *shelf
	lines *lines
	opts  lowtide.Options
	skew  time.Duration // of the wall clock, from the next Open
	last  uint64
}

const rigPath = "/raft.db"

// withRig runs test on a new store with the given policy.
func withRig(t *testing.T, policy lowtide.Retention, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, lowtide.Options{Retention: policy})) })
}

func newRig(t *testing.T, opts lowtide.Options) *rig {
	r := &rig{t: t, disk: simdisk.New(), shelf: &shelf{}, lines: &lines{}, opts: opts}
	r.opts.Logger = hclog.New(&hclog.LoggerOptions{Output: r.lines})
	r.opts.SegmentSize = 256 << 10
	if opts.Retention.Snapshots == nil {
		r.opts.Retention.Snapshots = r.shelf
	}
	r.open()
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func (r *rig) open() {
	var err error
	skew := r.skew
	r.Store, err = storetest.Open(rigPath, r.opts, storetest.Env{FS: r.disk, Now: func() time.Time { return time.Now().Add(skew) }})
	require.NoError(r.t, err)
}

// cutPower reopens the store on what a power cut leaves.
func (r *rig) cutPower() {
	synctest.Wait()
	disk := r.disk.PowerCutKeeping(func(int) bool { return false })
	require.NoError(r.t, r.Close())
	r.disk = disk
	r.open()
}

// secret is the recognisable start of the entry at index.
func secret(index uint64) []byte { return fmt.Appendf(nil, "<secret %d>", index) }

// add appends n entries of term 1 and 1 KiB.
func (r *rig) add(n int) {
	r.t.Helper()
	for ; n > 0; n -= 10 {
		var batch []*raft.Log
		for range min(n, 10) {
			r.last++
			data := make([]byte, 1024)
			copy(data, secret(r.last))
			batch = append(batch, &raft.Log{Index: r.last, Term: 1, Data: data, AppendedAt: time.Now().AddDate(10, 0, 0)})
		}
		require.NoError(r.t, r.StoreLogs(batch))
	}
}

// compact does what raft does after a snapshot at index.
func (r *rig) compact(index uint64) {
	r.t.Helper()
	r.shelf.add(index, 1)
	require.NoError(r.t, r.DeleteRange(r.Stats().FirstIndex, index))
}

// startsAt requires the log to be exactly first..r.last.
func (r *rig) startsAt(first uint64) {
	r.t.Helper()
	stats := r.Stats()
	require.Equal(r.t, [3]uint64{first, r.last, r.last - first + 1}, [3]uint64{stats.FirstIndex, stats.LastIndex, stats.Entries})
	var entry raft.Log
	require.Equal(r.t, raft.ErrLogNotFound, r.GetLog(first-1, &entry))
	for index := first; index <= r.last; index++ {
		require.NoError(r.t, r.GetLog(index, &entry))
		require.True(r.t, bytes.HasPrefix(entry.Data, secret(index)), "entry %d", index)
	}
}

// onDisk reports whether any file holds the bytes of the entry at index.
func (r *rig) onDisk(index uint64) bool {
	for _, name := range r.disk.Files(rigPath) {
		data, err := r.disk.ReadFile(name)
		require.NoError(r.t, err)
		if bytes.Contains(data, secret(index)) {
			return true
		}
	}
	return false
}

// idleFor lets time pass, and the background work finish.
func idleFor(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// shelf lists snapshots that do not exist, and retains the newest two.
type shelf struct {
	raft.SnapshotStore
	mu     sync.Mutex
	listed []*raft.SnapshotMeta
	hide   int // how many of the oldest List omits
	err    error
	calls  atomic.Int64
}

func (s *shelf) add(index, term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed = append([]*raft.SnapshotMeta{{Index: index, Term: term}}, s.listed[:min(1, len(s.listed))]...)
}

func (s *shelf) misbehave(hide int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hide, s.err = hide, err
}

func (s *shelf) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls.Add(1)
	return s.listed[:len(s.listed)-s.hide], s.err
}

// lines collects what a store logs.
type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lines) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}
