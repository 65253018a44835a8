package lowtide_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)

	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{})
	check(err)
	defer store.Close()

	// The store is both the log store and the stable store.
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "node1", "off"
	address, transport := raft.NewInmemTransport("")
	node, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore(), transport)
	check(err)
	defer func() { check(node.Shutdown().Error()) }()

	check(node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: address}}}).Error())
	history, err := store.ConfigurationHistory()
	check(err)
	fmt.Println("entry", history[0].Index, "made", history[0].Servers[0].ID, "a", history[0].Servers[0].Suffrage)
	// Output: entry 1 made node1 a Voter
}

// A hold keeps entries that raft has compacted, until its owner has read them.
func ExampleStore_Hold() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)

	store, err := lowtide.Open(dir, lowtide.Options{Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}})
	check(err)
	defer store.Close()
	for index := uint64(1); index <= 10; index++ {
		check(store.StoreLog(&raft.Log{Index: index, Term: 1}))
	}

	check(store.Hold("feed", 4))
	check(store.DeleteRange(1, 8)) // as raft does after a snapshot
	stats := store.Stats()
	fmt.Println("the log starts at", stats.FirstIndex, "because of", stats.KeptBy)
	// Output: the log starts at 4 because of hold "feed"
}

// Many stores share two workers, which free space only at night.
func ExampleNewCleaner() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)

	cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{Workers: 2, Window: lowtide.Window{Start: 22 * time.Hour, End: 5 * time.Hour}})
	defer cleaner.Close()
	for _, shard := range []string{"a", "b", "c"} {
		store, err := lowtide.Open(filepath.Join(dir, shard), lowtide.Options{Name: shard, Cleaner: cleaner})
		check(err)
		defer store.Close()
	}
	fmt.Println(cleaner.Stats().Stores, "stores")
	// Output: 3 stores
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
