package lowtide_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftnode"
	"github.com/lowtide/lowtide/snapstore"
)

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
