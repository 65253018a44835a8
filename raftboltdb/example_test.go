package raftboltdb_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	v2 "github.com/hashicorp/raft-boltdb/v2"

	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A node upgrades by opening its file, and rolls back by an export.
func Example() {
	dir := must(os.MkdirTemp("", "node"))
	defer os.RemoveAll(dir)
	path, term := filepath.Join(dir, "raft.db"), []byte("CurrentTerm")

	old := must(v2.NewBoltStore(path))
	check(old.SetUint64(term, 7))
	check(old.Close())

	store := must(raftboltdb.NewBoltStore(path))
	fmt.Println("lowtide finds term", must(store.GetUint64(term)))
	check(store.SetUint64(term, 8))
	check(store.Close())

	check(migrate.ToBolt(context.Background(), path, migrate.Options{}))
	old = must(v2.NewBoltStore(path))
	fmt.Println("raft-boltdb finds term", must(old.GetUint64(term)))
	check(old.Close())
	// Output:
	// lowtide finds term 7
	// raft-boltdb finds term 8
}
