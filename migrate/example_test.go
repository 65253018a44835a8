package migrate_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
)

// Any pair of raft's stores can be copied into a new lowtide store.
func ExampleFromStores() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "lowtide")
	check(err)
	defer os.RemoveAll(dir)
	old, path := raft.NewInmemStore(), filepath.Join(dir, "raft.db")
	check(old.SetUint64([]byte("CurrentTerm"), 3))
	check(old.StoreLog(&raft.Log{Index: 7, Term: 3}))

	check(migrate.FromStores(context.Background(), path, old, old, migrate.Options{}))

	store, err := lowtide.Open(path, lowtide.Options{})
	check(err)
	defer store.Close()
	term, err := store.GetUint64([]byte("CurrentTerm"))
	check(err)
	fmt.Printf("term %d, last index %d\n", term, store.Stats().LastIndex)
	// Output: term 3, last index 7
}
