package backup_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/snapstore"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "node")
	defer os.RemoveAll(dir)

	// These are the stores that the running node gave to raft.NewRaft.
	snapshots, err := snapstore.Open(dir, snapstore.Options{})
	check(err)
	defer snapshots.Close()
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{})
	check(err)
	defer store.Close()
	check(store.SetUint64([]byte("CurrentTerm"), 1))
	check(store.StoreLog(&raft.Log{Index: 1, Term: 1, Data: []byte("a write")}))

	// Any io.Writer will do, such as a file or an upload.
	var stream bytes.Buffer
	check(backup.Write(ctx, &stream, store, snapshots))

	// Later, on another machine, it becomes the first node of a new cluster.
	newDir := filepath.Join(dir, "new")
	check(backup.Restore(ctx, &stream, newDir, backup.RestoreOptions{
		Servers: []raft.Server{{ID: "n1", Address: "10.0.0.1:7000"}},
	}))

	restored, err := lowtide.Open(filepath.Join(newDir, "raft.db"), lowtide.Options{})
	check(err)
	defer restored.Close()
	var write, membership raft.Log
	check(restored.GetLog(1, &write))
	check(restored.GetLog(2, &membership))
	fmt.Printf("%s, and then the members %v\n", write.Data, raft.DecodeConfiguration(membership.Data).Servers)
	// Output: a write, and then the members [{Voter n1 10.0.0.1:7000}]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
