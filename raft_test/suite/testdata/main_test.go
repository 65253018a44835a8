package raft_test

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

var sharedCleaner = flag.Bool("shared-cleaner", false, "give every store the same Cleaner")

// The stores stay open to the end of the process, because some tests never
// shut their nodes down. The runner removes the temporary directory.
var opened struct {
	sync.Mutex
	stores []*lowtide.Store
}

func TestMain(m *testing.M) {
	flag.Parse()

	// Small segments make the tests roll and clean, and keep a hundred open
	// stores cheap.
	opts := lowtide.Options{SegmentSize: 64 << 10}
	if *sharedCleaner {
		opts.Cleaner = lowtide.NewCleaner(lowtide.CleanerOptions{Workers: 2})
	}
	raft.NewSuiteStore = func() raft.SuiteStore { return mustOpen(opts) }

	code := m.Run()

	opened.Lock()
	for _, store := range opened.stores {
		// Raft only logs most of a store's errors, so a test can pass over one.
		if stats := store.Stats(); stats.Failure != "" || stats.CorruptReads > 0 || stats.NoSpace {
			fmt.Printf("a store is unhealthy: %+v\n", stats)
			code = 1
		}
	}
	fmt.Printf("lowtide stores opened: %d\n", len(opened.stores))
	os.Exit(code)
}

// mustOpen panics on failure, since the call that it replaces has no error.
func mustOpen(opts lowtide.Options) *lowtide.Store {
	dir, err := os.MkdirTemp("", "lowtide")
	if err != nil {
		panic(err)
	}
	store, err := lowtide.Open(dir, opts)
	if err != nil {
		panic(err)
	}
	opened.Lock()
	defer opened.Unlock()
	opened.stores = append(opened.stores, store)
	return store
}
