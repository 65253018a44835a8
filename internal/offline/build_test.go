package offline

import (
	"context"
	"errors"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

func openNode(t *testing.T, disk *simdisk.Disk) *Source {
	src := must(Files{FS: disk, Path: path}.Open(t.Context()))
	t.Cleanup(func() { _ = src.Close() })
	return src
}

func indexesIn(t *testing.T, src *Source) (indexes []uint64) {
	require.NoError(t, src.Walk(t.Context(), WholeLog, func(entry Entry) error {
		indexes = append(indexes, entry.Index)
		return nil
	}))
	return indexes
}

func TestABuildCutsEditsAndEndsALog(t *testing.T) {
	disk := node{log: []run{{1, 9, 2}}}.build()
	src := must(Files{FS: disk, Path: path}.OpenToReplace(t.Context()))
	src.Commit = 9
	b := Build{From: src, To: StoreOutput{}, Keep: Range{First: 3, Last: 6}, Suffix: ".old", Status: Status{Entries: 4}}
	b.Until.ToIndex, b.Edits = 5, map[uint64][]byte{4: []byte("edited")}
	b.Ending = Ending{Added: &raft.Log{Index: 6, Term: 7}, Term: 7}
	require.NoError(t, errors.Join(b.Run(t.Context(), disk, path), src.Close()))

	built := openNode(t, disk)
	info := must(built.Info(t.Context()))
	assert.Equal(t, []uint64{3, 4, 5, 6}, indexesIn(t, built))
	assert.Equal(t, []uint64{2, 7, 7}, []uint64{info.FirstTerm, info.LastTerm, info.Term})
	for batch, err := range built.batches(Range{First: 3, Last: 4}, Target{}) {
		require.NoError(t, err)
		assert.Equal(t, [][]byte{dataOf(3), []byte("edited")}, [][]byte{batch.entries[0].Data, batch.entries[1].Data})
	}
	assert.Equal(t, List[Key]{{"app", 5}}, info.Keys)
	assert.EqualValues(t, 5, built.Commit, "the source never committed the added entry")
}

// spoiled is an Output whose copy is changed just before it is read back.
type spoiled struct {
	StoreOutput
	spoil func(*storetest.Store) error
}

func (o spoiled) open(ctx context.Context, fsys vfs.FS, path string) (*Source, error) {
	store := must(storetest.Open(path, lowtide.Options{}, storetest.Env{FS: fsys, Manual: true}))
	do(errors.Join(o.spoil(store), store.Close()))
	return o.StoreOutput.open(ctx, fsys, path)
}

func TestACopyThatReadsBackOtherwiseIsNotSwappedIn(t *testing.T) {
	for name, spoil := range map[string]func(*storetest.Store) error{
		"a lost entry":  func(s *storetest.Store) error { return s.DeleteRange(9, 9) },
		"a lost start":  func(s *storetest.Store) error { return s.DeleteRange(1, 1) },
		"other data":    func(s *storetest.Store) error { return s.StoreLog(&raft.Log{Index: 9, Term: 2, Data: dataOf(8)}) },
		"another value": func(s *storetest.Store) error { return s.Set([]byte("app"), []byte("other")) },
	} {
		for _, to := range []StoreOutput{{}, {survey: true}} {
			disk := node{log: []run{{1, 9, 2}}}.build()
			b := Build{From: openNode(t, disk), To: spoiled{to, spoil}, Keep: WholeLog, Suffix: ".old"}
			must(b.measure(t.Context(), true))
			require.ErrorContains(t, b.Run(t.Context(), disk, path), "differs from its source", name)
			assert.Len(t, must(disk.List(dir)), 2, "only the store and its snapshots are left")
		}
	}
}

func TestABackupIsReadFromTheAttemptThatCounts(t *testing.T) {
	disk := node{log: []run{{10, 22, 2}}, snapshots: []uint64{10, 20}, damaged: 20}.build()
	files := Files{FS: disk, Path: path, Snapshots: dir}
	b := must(files.Backup())
	require.NoError(t, files.WriteBackup(t.Context(), b, "/backup"))
	require.Len(t, b.Rejected, 1)

	src := must(Files{FS: disk, Path: "/backup"}.Open(t.Context()))
	defer src.Close()
	assert.Equal(t, indexesIn(t, openNode(t, disk)), indexesIn(t, src))
	assert.EqualValues(t, 10, must(src.ListSnapshots()).Listed[0].Index)
}

func TestALogOfManyBatchesIsRestoredUpToAnyPoint(t *testing.T) {
	const last = 40_000 // more batches than the writer queues
	stream := must(backUp(node{log: []run{{1, last, 2}}}.build()))
	perBatch := uint64((batchBytes-1)/weight(&raft.Log{Data: dataOf(1)}) + 1)
	for _, point := range []uint64{perBatch, 7*perBatch + 1, last} {
		disk := simdisk.New()
		require.NoError(t, restore(disk, stream, Target{ToIndex: point}))
		assert.Equal(t, started{point, true}, must(start(disk, snapdir.Options{})))
	}
}
