package offline

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

const stateFile, backupName = "/state", "/backup"

func extract(disk *simdisk.Disk, from string, keys seal.Wrapper) error {
	f := Files{FS: disk, Path: from}
	if from == path {
		f.Snapshots = dir
	}
	_, err := f.Extract(context.Background(), keys, f.StateFile(stateFile))
	return err
}

func withBackup(disk *simdisk.Disk) *simdisk.Disk {
	do(disk.WriteFile(backupName, must(backUp(disk))))
	return disk
}

func TestExtractGivesWhatTheProgramWrote(t *testing.T) {
	keys := must(seal.Static(make([]byte, 32)))
	want := make([]byte, 5<<19) // its first half does not compress
	must(rand.NewChaCha8([32]byte{}).Read(want[:len(want)/2]))
	for _, opts := range []snapdir.Options{{}, {Compress: true}, {Keys: keys}, {Compress: true, Keys: keys}} {
		disk := node{log: plainNode.log, snapshots: []uint64{10}, opts: opts}.build()
		snapshots := must(snapdir.Open(disk, dir, opts))
		sink := must(snapshots.Create(1, 20, 2, everyone, 1, nil))
		must(io.Copy(sink, bytes.NewReader(want)))
		do(sink.Close())
		do(snapshots.Close())
		withBackup(disk)

		newest := must(snapdir.Read(disk, dir+"/snapshots", sink.ID()))
		stored := newest.Path + "/" + newest.Files()[len(newest.Files())-1]
		for from, file := range map[string]string{path: stored, backupName: backupName} {
			disk := disk.Crash()
			if opts.Keys != nil {
				require.ErrorIs(t, extract(disk, from, nil), seal.ErrWrongKey)
			}
			require.NoError(t, extract(disk, from, opts.Keys))
			assert.True(t, bytes.Equal(want, must(disk.ReadFile(stateFile))), "%s, %+v", from, opts)

			do(disk.Remove(stateFile))
			do(disk.Flip(file, must(disk.Stat(file)).Size-100))
			require.ErrorIs(t, extract(disk, from, opts.Keys), errs.ErrCorrupt)
			assert.Len(t, must(disk.List("/")), 2, "a file is left")
		}
	}
}

func TestExtractTakesTheAttemptThatCountsInABackup(t *testing.T) {
	restarted := plainNode
	restarted.damaged = 20
	disk := withBackup(restarted.build())
	require.ErrorContains(t, extract(disk, path, nil), "To extract an older snapshot")
	require.NoError(t, extract(disk, backupName, nil))
	assert.Equal(t, dataOf(10), must(disk.ReadFile(stateFile)))
}

func TestExtractReplacesNoFile(t *testing.T) {
	for _, other := range [][]byte{dataOf(10), dataOf(20)[:50], append(dataOf(20), 0)} {
		disk := plainNode.build()
		do(disk.WriteFile(stateFile, other))
		assert.ErrorContains(t, extract(disk, path, nil), "not replaced")
		assert.Equal(t, other, must(disk.ReadFile(stateFile)))
	}
}

func TestAnExtractThatIsCutOffOrFailsIsFinishedByTheNext(t *testing.T) {
	check := func(disk *simdisk.Disk) error {
		disk = disk.PowerCutKeeping(func(int) bool { return false })
		state, err := disk.ReadFile(stateFile)
		if names := must(disk.List("/")); !bytes.Equal(state, dataOf(20)) || len(names) != 3 {
			return fmt.Errorf("the state is %q, among %v: %w", state, names, err)
		}
		return nil
	}
	compressed := plainNode
	compressed.opts.Compress = true
	for _, from := range []string{path, backupName} {
		work := func(disk *simdisk.Disk) error { return extract(disk, from, nil) }
		disk := withBackup(compressed.build())
		afterEveryFailure(t, disk, work, check)
		require.NoError(t, atEveryStep(disk, func() error { return work(disk) }, func(after *simdisk.Disk, _ bool) error {
			require.NoError(t, work(after))
			return check(after)
		}))
	}
}
