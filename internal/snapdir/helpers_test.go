package snapdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const blockSize = 400

var (
	base    = filepath.FromSlash("/var/node")
	dir     = filepath.Join(base, Dir)
	members = raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}, {ID: "b", Address: "b"}}}

	plain      = Options{BlockSize: blockSize}
	compressed = Options{BlockSize: blockSize, Compress: true}
	sealed     = Options{BlockSize: blockSize, Keys: keys(1)}
	both       = Options{BlockSize: blockSize, Compress: true, Keys: keys(1)}
)

func eachLayout(t *testing.T, test func(*testing.T, Options)) {
	t.Run("plain", func(t *testing.T) { test(t, plain) })
	eachContainer(t, test)
}

func eachContainer(t *testing.T, test func(*testing.T, Options)) {
	t.Run("compressed", func(t *testing.T) { test(t, compressed) })
	if !testing.Short() {
		t.Run("sealed", func(t *testing.T) { test(t, sealed) })
	}
	t.Run("both", func(t *testing.T) { test(t, both) })
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// keys returns static keys, each of which repeats one byte.
func keys(current byte, previous ...byte) seal.Wrapper {
	var old [][]byte
	for _, b := range previous {
		old = append(old, bytes.Repeat([]byte{b}, seal.KeySize))
	}
	return must(seal.Static(bytes.Repeat([]byte{current}, seal.KeySize), old...))
}

func withKeys(opts Options, keys seal.Wrapper) Options {
	opts.Keys = keys
	return opts
}

// stateAt is the state of every snapshot at index: blocks that compress, one that
// does not, and a short one.
func stateAt(index uint64) []byte {
	noise := make([]byte, blockSize+blockSize/4)
	_, _ = rand.NewChaCha8([32]byte{byte(index)}).Read(noise)
	return append(bytes.Repeat(fmt.Appendf(nil, "secret %03d", index), 2*blockSize/10), noise...)
}

// open hides the disk's ability to hold a directory, so that Handles counts only files.
func open(t *testing.T, disk *simdisk.Disk, opts Options) *Store {
	t.Helper()
	s, err := Open(struct{ vfs.FS }{disk}, base, opts)
	require.NoError(t, err)
	return s
}

// take stores a snapshot as raft does, and returns its ID.
func take(s *Store, index uint64) (string, error) {
	sink, err := s.Create(1, index, 1, members, 1, nil)
	if err != nil {
		return "", err
	}
	if _, err := sink.Write(stateAt(index)); err != nil {
		return "", errors.Join(err, sink.Cancel())
	}
	return sink.ID(), sink.Close()
}

// diskWith returns a disk with those snapshots on it.
func diskWith(t *testing.T, opts Options, indexes ...uint64) (disk *simdisk.Disk, ids []string) {
	disk = simdisk.New()
	s := open(t, disk, opts)
	for _, index := range indexes {
		ids = append(ids, must(take(s, index)))
	}
	return disk, ids
}

// read returns as much of a snapshot's state as it yields.
func read(s *Store, id string) ([]byte, error) {
	_, state, err := s.Open(id)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	return io.ReadAll(state)
}

func listed(s *Store) (indexes []uint64) {
	for _, meta := range must(s.List()) {
		indexes = append(indexes, meta.Index)
	}
	return indexes
}

// whole returns the indexes of the snapshots on the disk, newest first, or an error
// unless each has its true state and the directory holds nothing else.
func whole(disk *simdisk.Disk, keys seal.Wrapper) (indexes []uint64, err error) {
	found, err := List(disk, dir)
	if err != nil {
		return nil, err
	}
	files := 0
	for _, snapshot := range found {
		reader, err := snapshot.open(keys, true)
		if err != nil {
			return nil, err
		}
		state, err := io.ReadAll(reader)
		if err := errors.Join(err, reader.Close()); err != nil {
			return nil, err
		}
		if !bytes.Equal(state, stateAt(snapshot.Index)) {
			return nil, fmt.Errorf("%s has the wrong state", snapshot.ID)
		}
		indexes, files = append(indexes, snapshot.Index), files+len(snapshot.Files())
	}
	if entries := must(disk.List(dir)); len(entries) != len(found) || len(disk.Files(dir)) != files {
		return nil, fmt.Errorf("something is left over among %v and %v", entries, disk.Files(dir))
	}
	return indexes, nil
}

func requireOnly(t *testing.T, disk *simdisk.Disk, opts Options, want ...uint64) {
	t.Helper()
	indexes, err := whole(disk, opts.Keys)
	require.NoError(t, err)
	require.Equal(t, want, indexes)
	require.Zero(t, disk.Handles())
}

// statePath returns the path of a snapshot's state, in either layout.
func statePath(disk *simdisk.Disk, id string) string {
	for _, path := range disk.Files(filepath.Join(dir, id)) {
		if strings.HasPrefix(filepath.Base(path), "state.") {
			return path
		}
	}
	panic("no state in " + id)
}

// powerCuts returns disks that a power cut could leave: with none of the unflushed
// changes, with all, with each alone, with all but each, and some at random.
func powerCuts(disk *simdisk.Disk) []*simdisk.Disk {
	cuts := []*simdisk.Disk{disk.PowerCutKeeping(func(int) bool { return false })}
	changes := disk.Unflushed()
	if changes > 0 {
		cuts = append(cuts, disk.PowerCutKeeping(func(int) bool { return true }))
	}
	for one := 0; changes > 1 && one < changes; one++ {
		cuts = append(cuts, disk.PowerCutKeeping(func(i int) bool { return i != one }))
		if !testing.Short() {
			cuts = append(cuts, disk.PowerCutKeeping(func(i int) bool { return i == one }), disk.PowerCut(uint64(one)))
		}
	}
	return cuts
}

// atEveryChange runs work, and calls look before each change to the disk and at the
// end. It returns the first error of either.
func atEveryChange(disk *simdisk.Disk, work, look func() error) (first error) {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if first == nil && op.Kind.Changes() {
			if err := look(); err != nil {
				first = fmt.Errorf("before %+v: %w", op, err)
			}
		}
		return simdisk.Fault{}
	})
	defer disk.SetHook(nil)
	if err := work(); err != nil || first != nil {
		return errors.Join(first, err)
	}
	return look()
}

// afterEveryPowerCut calls check on what a power cut could leave at any point of work.
func afterEveryPowerCut(disk *simdisk.Disk, work func() error, check func(*simdisk.Disk) error) error {
	return atEveryChange(disk, work, func() error {
		for _, cut := range powerCuts(disk) {
			if err := check(cut); err != nil {
				return err
			}
		}
		return nil
	})
}
