// Package journaltest gives a test a journal by itself, on a simulated disk and with no
// background work, for testing it or a part above it without a whole store.
package journaltest

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// EntrySize makes a segment hold three entries.
const EntrySize = 20 << 10

// Limits keep segments at their smallest.
var Limits = allocator.Limits{Size: allocator.MinSize, Spares: 1}

// Journal is an open journal. It is closed when the test ends.
type Journal struct {
	*journal.Journal
	Config journal.Config
	Disk   *simdisk.Disk
	// Close closes it sooner.
	Close func() error
	t     *testing.T
}

// Open opens the journal in the root of disk, or starts one there.
func Open(t *testing.T, disk *simdisk.Disk) *Journal {
	t.Helper()
	life, end := context.WithCancel(context.Background())
	config := journal.Config{
		Config: allocator.Config{FS: disk, Dir: "/", Mode: vfs.Write, Logger: hclog.NewNullLogger(), Now: time.Now},
		Life:   life, MaxMappedBytes: 1 << 20, Random: rand.Uint64,
	}
	open := meta.Open
	if len(disk.Files("/")) == 0 {
		open = func(fs vfs.FS, dir string) (*meta.Files, error) { return meta.Create(fs, dir, 1) }
	}
	files, err := open(disk, "/")
	require.NoError(t, err)
	opened, err := journal.Open(config, files, Limits)
	require.NoError(t, err)
	j := &Journal{Journal: opened, Config: config, Disk: disk, t: t}
	j.Close = sync.OnceValue(func() error { end(); return errors.Join(opened.Close(), files.Close()) })
	t.Cleanup(func() { require.NoError(t, j.Close()) })
	return j
}

// AfterPowerCut opens what would be left if nothing that is unflushed survived.
func (j *Journal) AfterPowerCut() *Journal {
	return Open(j.t, j.Disk.PowerCutKeeping(func(int) bool { return false }))
}

// Batch returns a batch of one entry, whose data depends on its index and term.
func Batch(index, term uint64) logstate.Batch {
	b, _ := logstate.NewBatch([]*raft.Log{{Index: index, Term: term, Data: bytes.Repeat([]byte{byte(index), byte(term)}, EntrySize/2)}})
	return b
}

// Add commits the entries from first to last, one at a time, with term 1.
func (j *Journal) Add(first, last uint64) {
	j.t.Helper()
	for index := first; index <= last; index++ {
		require.NoError(j.t, j.Put(Batch(index, 1)))
	}
}

// Put commits any batch.
func (j *Journal) Put(b logstate.Batch) error {
	tx, err := j.Begin()
	if err != nil {
		return err
	}
	return tx.Finish(tx.Append(b))
}

// Delete commits a deletion that leaves the marks alone.
func (j *Journal) Delete(from, to uint64) {
	j.t.Helper()
	tx, err := j.Begin()
	require.NoError(j.t, err)
	require.NoError(j.t, tx.Finish(tx.Delete(format.Deletion{From: from, To: to, Marks: tx.State().Marks})))
}

// Bounds returns the first and the last index that readers see.
func (j *Journal) Bounds() [2]uint64 {
	return [2]uint64{j.Visible().Log.First(), j.Visible().Log.Last()}
}
