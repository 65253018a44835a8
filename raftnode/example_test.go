package raftnode_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

func ExampleStart() {
	dir, err := os.MkdirTemp("", "raftnode")
	check(err)
	defer os.RemoveAll(dir)
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "node1", "error"
	transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, 10*time.Second, io.Discard)
	check(err)

	node, err := raftnode.Start(dir, config, &raft.MockFSM{}, transport, raftnode.Options{})
	check(err)
	defer node.Close()

	// Only a new cluster needs this. A node that has run before gives raft.ErrCantBootstrap.
	members := []raft.Server{{ID: config.LocalID, Address: transport.LocalAddr()}}
	check(node.BootstrapCluster(raft.Configuration{Servers: members}).Error())
	<-node.LeaderCh()

	future := node.Apply([]byte("low tide"), 0)
	check(future.Error())
	fmt.Println("committed entry", future.Index())
	// Output: committed entry 3
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
