package lowtide_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftnode"
	"github.com/lowtide/lowtide/snapstore"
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

// To change the key, open the store once with the new one and the old.
func ExampleStaticKeys() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)

	open := func(current []byte, previous ...[]byte) error {
		keys, err := lowtide.StaticKeys(current, previous...)
		check(err)
		store, err := lowtide.Open(dir, lowtide.Options{Keys: keys})
		if err != nil {
			return err
		}
		return store.Close()
	}
	old, next := make([]byte, 32), make([]byte, 32)
	_, _ = rand.Read(old) // it never fails
	_, _ = rand.Read(next)

	check(open(old))
	check(open(next, old))
	fmt.Println("the new key opens it:", open(next) == nil)
	fmt.Println("the old key is wrong:", errors.Is(open(old), lowtide.ErrWrongKey))
	// Output:
	// the new key opens it: true
	// the old key is wrong: true
}

// A node put together from its parts. raftnode.Start does all this in one call.
func ExampleStore_Transport() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)
	tcp, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, 10*time.Second, io.Discard)
	check(err)

	snapshots, err := snapstore.Open(dir, snapstore.Options{})
	check(err)
	defer snapshots.Close()
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{
		Retention: lowtide.Retention{Snapshots: snapshots},
	})
	check(err)
	defer store.Close()
	node, err := raft.NewRaft(exampleConfig(), &raft.MockFSM{}, store, store, snapshots, store.Transport(tcp, lowtide.TransportOptions{}))
	check(err)
	defer func() { check(node.Shutdown().Error()) }() // this closes the transport too
	check(store.AttachRaft(node))

	leadAlone(node, tcp.LocalAddr())
	future := node.Apply([]byte("low tide"), 0)
	check(future.Error())
	fmt.Println("committed entry", future.Index())
	// Output: committed entry 3
}

func ExampleStore_Committed() {
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)
	address, transport := raft.NewInmemTransport("")
	node, err := raftnode.Start(dir, exampleConfig(), &raft.MockFSM{}, transport, raftnode.Options{})
	check(err)
	defer node.Close()
	leadAlone(node.Raft, address)

	go func() {
		for _, command := range []string{"high", "ebbing", "low"} {
			node.Apply([]byte(command), 0)
		}
	}()
	for entry, err := range node.Store.Committed(context.Background(), 1) {
		check(err)
		if entry.Type != raft.LogCommand {
			continue // raft's own
		}
		fmt.Println(entry.Index, string(entry.Data))
		if string(entry.Data) == "low" {
			break
		}
	}
	// Output:
	// 3 high
	// 4 ebbing
	// 5 low
}

// exampleConfig has short timeouts, so that the node soon elects itself.
func exampleConfig() *raft.Config {
	const timeout = 50 * time.Millisecond
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "node1", "off"
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	return config
}

func leadAlone(node *raft.Raft, address raft.ServerAddress) {
	check(node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "node1", Address: address}}}).Error())
	<-node.LeaderCh()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
