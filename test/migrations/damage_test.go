package migrations

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/migrate"
)

// Damage to a value's own bytes cannot be seen: bolt has no checksums.
func TestDamageToABoltFilesStructureIsAnErrorOrHarmless(t *testing.T) {
	const entries = 120
	path, pageSize := plain(entries, 100).inBolt(t), os.Getpagesize()
	sound, refused := around(t, path)["raft.db"], 0
	used := len(bytes.TrimRight(sound, "\x00"))
	sound = sound[:(used/pageSize+1)*pageSize]

	try := func(damage func(data []byte) []byte) {
		t.Helper()
		require.NoError(t, os.WriteFile(path, damage(bytes.Clone(sound)), 0o600))
		var last migrate.Progress
		err := migrate.FromBolt(t.Context(), path, migrate.Options{DryRun: true, Progress: func(p migrate.Progress) { last = p }})
		if err == nil {
			require.Equal(t, [4]uint64{1, entries, entries, 3}, [4]uint64{last.FirstIndex, last.LastIndex, last.Entries, uint64(last.Keys)})
			return
		}
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
		require.ErrorContains(t, err, path)
		refused++
	}
	for page := 0; page < used; page += pageSize {
		try(func(data []byte) []byte { return data[:page+100] })
		try(func(data []byte) []byte { clear(data[page:][:pageSize]); return data })
		try(func(data []byte) []byte { clear(data[page+10:][:2]); return data })
		try(func(data []byte) []byte { copy(data[page+24:][:8], data[page:]); return data }) // a branch is its own child
		for at := page; at < page+48; at++ {
			try(func(data []byte) []byte { data[at]--; return data })
		}
	}
	require.Greater(t, refused, 200)
}

func TestABoltFileWhoseStartIsLostIsDamaged(t *testing.T) {
	sound := around(t, plain(400, 500).inBolt(t))["raft.db"]
	for _, lost := range []int{512, os.Getpagesize(), 2 * os.Getpagesize(), 64 << 10} {
		damaged := tree{".": nil, "raft.db": append(make([]byte, lost), sound[lost:]...)}
		path := damaged.plant(t)
		require.ErrorIs(t, migrate.FromBolt(t.Context(), path, migrate.Options{}), lowtide.ErrCorrupt, "%d bytes of zeros", lost)
		require.Equal(t, damaged, around(t, path))
	}
	path := tree{"raft.db": bytes.Repeat([]byte("no bolt file "), 1<<16)}.plant(t)
	require.ErrorIs(t, migrate.FromBolt(t.Context(), path, migrate.Options{}), lowtide.ErrNotStore)
}

func TestABoltFileThatIsNotAllRaftBoltdbsIsRefusedUntouched(t *testing.T) {
	key := func(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }
	edit := func(change func(value []byte) []byte) func(*bbolt.Tx) error {
		return func(tx *bbolt.Tx) error {
			logs := tx.Bucket([]byte("logs"))
			return logs.Put(key(2900), change(bytes.Clone(logs.Get(key(2900)))))
		}
	}
	sound := around(t, plain(3000, 500).inBolt(t))
	for want, damage := range map[string]func(*bbolt.Tx) error{
		"entry 2900 does not decode": edit(func(v []byte) []byte { return v[:len(v)/2] }),
		"Dbta":                       edit(func(v []byte) []byte { return bytes.Replace(v, []byte("Data"), []byte("Dbta"), 1) }),
		"entry 2900 ends after":      edit(func(v []byte) []byte { return append(v, 0) }),
		"is stored as entry 2900":    edit(func([]byte) []byte { return []byte{0x80} }),
		"is no entry":                func(tx *bbolt.Tx) error { return tx.Bucket([]byte("logs")).Put([]byte("x"), nil) },
		"lacks a bucket":             func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("conf")) },
	} {
		path := sound.plant(t)
		db, err := bbolt.Open(path, 0o600, nil)
		require.NoError(t, err)
		require.NoError(t, db.Update(damage))
		require.NoError(t, db.Close())
		before := around(t, path)

		err = migrate.FromBolt(t.Context(), path, migrate.Options{})
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
		require.ErrorContains(t, err, want)
		require.Equal(t, before, around(t, path))
	}
}

func TestABoltFileCutShortWhileItIsReadIsAnError(t *testing.T) {
	emulator.SkipFaults(t)
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets nobody cut a mapped file short")
	}
	path := plain(3000, 1000).inBolt(t)
	err := migrate.FromBolt(t.Context(), path, migrate.Options{Progress: func(p migrate.Progress) {
		if p.Stage == migrate.Copying && p.Done > 0 {
			require.NoError(t, os.Truncate(path, 1<<16))
		}
	}})
	require.ErrorIs(t, err, lowtide.ErrCorrupt)
	require.Equal(t, []string{"raft.db"}, namesAround(t, path))
}

func TestABoltFileWithNoBucketsYetIsAnEmptyStore(t *testing.T) {
	path := newPath(t)
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	state{}.requireIn(t, openStore(t, path))
}

func TestADamagedStoreIsNotExported(t *testing.T) {
	path := plain(100, 100).inStore(t)
	for name, data := range around(t, path) {
		if at := bytes.Index(data, bytes.Repeat([]byte{50}, 100)); at >= 0 {
			data[at]++
			require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), name), data, 0o600))
		}
	}
	before := around(t, path)
	require.ErrorIs(t, migrate.ToBolt(t.Context(), path, migrate.Options{}), lowtide.ErrCorrupt)
	require.Equal(t, before, around(t, path))
}

func TestACopyThatDiffersIsNotSwappedIn(t *testing.T) {
	s := plain(3, 0)
	edit := func(change func(*raft.Log)) func(anyStore) error {
		entry := *s.entries[1]
		change(&entry)
		return func(store anyStore) error { return store.StoreLog(&entry) }
	}
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(s, t)
		for name, spoil := range map[string]func(anyStore) error{
			"term":       edit(func(e *raft.Log) { e.Term++ }),
			"type":       edit(func(e *raft.Log) { e.Type++ }),
			"nil data":   edit(func(e *raft.Log) { e.Data = nil }),
			"extensions": edit(func(e *raft.Log) { e.Extensions = []byte("x") }),
			"time":       edit(func(e *raft.Log) { e.AppendedAt = e.AppendedAt.Add(1) }),
			"one more":   edit(func(e *raft.Log) { e.Index = math.MaxUint64 }),
			"one less":   func(store anyStore) error { return store.DeleteRange(2, 2) },
			"vote":       func(store anyStore) error { return store.Set([]byte("LastVoteCand"), []byte("node-c")) },
		} {
			err := d.do(t, path, migrate.Options{Progress: func(p migrate.Progress) {
				if p.Stage == migrate.Comparing && p.Done == 0 {
					copied := d.openCopy(t, path+".lowtide-new")
					require.NoError(t, spoil(copied))
					require.NoError(t, copied.Close())
				}
			}})
			require.ErrorContains(t, err, "differs from its source", name)
		}
		s.requireIn(t, d.openSource(t, path))
	})
}
