package storedir_test

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// plant writes files under /data. Each starts as a bolt file does if its name ends in .db or .dat.
func plant(t *testing.T, disk *simdisk.Disk, names ...string) {
	for _, name := range names {
		contents := []byte("something")
		if strings.HasSuffix(name, ".db") || strings.HasSuffix(name, ".dat") {
			contents = binary.NativeEndian.AppendUint32(make([]byte, 16), 0xed0cdaed)
		}
		require.NoError(t, disk.WriteFile("/data/"+name, contents))
	}
}

var occupied = map[string][]string{
	"/data/raft.db is a lowtide store":                   {"raft.db/meta", "raft.db/keys", "snapshots/2-9-17/meta.json"},
	"/data/log is a lowtide store":                       {"log/reserve-1.seg"},
	"/data/raft.db is a bolt file":                       {"raft.db", "peers.info"},
	"/data/logs.dat is a bolt file; /data/stable.dat is": {"logs.dat", "stable.dat"},
	"/data/raft/raft.db is a bolt file":                  {"raft/raft.db", "node-id"},
	"/data/snapshots is a directory of raft's snapshots": {"snapshots/2-9-17/meta.json"},
	"/data is a raft-wal directory":                      {"wal-meta.db"},
	"/data/wal is a raft-wal directory":                  {"wal/00000000000000000001-0000000000000000.wal"},
	"/data/raft/wal is a raft-wal directory":             {"raft/wal/wal-meta.db"},
	"/data is a Pebble database":                         {"MANIFEST-000001", "OPTIONS-000003", "000002.log"},
	"/data is a RocksDB database":                        {"MANIFEST-000005", "OPTIONS-000007", "CURRENT", "IDENTITY"},
	"/data is a LevelDB database":                        {"MANIFEST-000000", "CURRENT", "000001.log"},
	"/data is a Badger database":                         {"MANIFEST", "KEYREGISTRY", "DISCARD"},
	"/data/logs is a Badger database":                    {"logs/MANIFEST", "logs/000000.vlog"},
	"/data/mdb is an LMDB database":                      {"mdb/data.mdb", "mdb/lock.mdb"},
	"/data/raft.db is an SQLite database":                {"raft.db", "raft.db-wal", "raft.db-shm"},
	"/data is another engine's write-ahead log":          {"0000000000000000-0000000000000000.wal"},
}

func TestNoStoreIsMadeAmongAnothersState(t *testing.T) {
	for want, names := range occupied {
		disk := simdisk.New()
		plant(t, disk, names...)
		before := fmt.Sprint(disk.Files("/"))
		_, err := open(disk, "/data")
		require.ErrorIs(t, err, lowtide.ErrNotStore, want)
		require.ErrorContains(t, err, filepath.FromSlash(want))
		require.Equal(t, before, fmt.Sprint(disk.Files("/")))
	}
}

func TestAStoreOpensWhateverIsPutBesideItsFiles(t *testing.T) {
	for want, names := range occupied {
		disk := simdisk.New()
		for range 2 {
			store, err := open(disk, "/data")
			require.NoError(t, err, want)
			require.NoError(t, store.Close())
			plant(t, disk, names...)
		}
	}
}

func TestAStoreIsMadeAmongFilesThatAreNobodysState(t *testing.T) {
	disk := simdisk.New()
	plant(t, disk, "lost+found/#12", ".DS_Store", ".snapshot/hourly", "MANIFEST", "certs/keys", "node.log")
	require.NoError(t, disk.MkdirAll("/data/snapshots")) // as raft's snapshot store leaves it before the first
	found, err := storedir.Survey(disk, "/data")
	require.NoError(t, err)
	require.Empty(t, found)
	store, err := open(disk, "/data")
	require.NoError(t, err)
	require.NoError(t, store.Close())
}
