// Store writes a store with default options, or checks that one holds all that was
// written. .ci/promises builds it on the released code and on today's, so it may
// use only the released API.
//
//	store write PATH    # and close the store
//	store abandon PATH  # write, and exit with the store open
//	store check PATH
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// The log that write leaves.
const (
	held      = 300  // a hold keeps this entry from a compaction, so it is the first
	compacted = 500  // raft gave up the entries up to here
	rewritten = 1500 // the entries from here on were deleted, and written again in term 2
	last      = 1800
	committed = 1700

	batchSize   = 50
	configEvery = 400
)

var (
	hold    = lowtide.Hold{Name: "feed", Index: held}
	keys    = map[string]string{"LastVoteCand": "node-b", "cluster-id": "tide"}
	numbers = map[string]uint64{"CurrentTerm": 2, "LastVoteTerm": 1, "epoch": 1 << 40}
	members = raft.Configuration{Servers: []raft.Server{{ID: "node-b", Address: "b:1"}}}
)

// The API comparison does not look inside this type, which is an alias of an
// internal one. Naming its fields here keeps them.
var _ error = &lowtide.CorruptError{File: "", Offset: int64(0), FirstIndex: uint64(0), LastIndex: uint64(0)}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: store write|abandon|check PATH")
	}
	switch verb, path := os.Args[1], os.Args[2]; verb {
	case "write":
		check(write(path).Close())
	case "abandon":
		write(path)
	case "check":
		checkAndGoOn(path)
	default:
		log.Fatalf("unknown command %q", verb)
	}
}

func entry(index, term uint64) *raft.Log {
	e := &raft.Log{Index: index, Term: term, AppendedAt: time.Unix(1_700_000_000, int64(index))}
	e.Data = bytes.Repeat(fmt.Appendf(nil, "%d of term %d;", index, term), 1+int(index%100))
	switch index % configEvery {
	case 0:
		e.Type, e.Data = raft.LogConfiguration, raft.EncodeConfiguration(members)
	case 1:
		e.Type, e.Data = raft.LogNoop, nil
	case 2:
		e.Extensions = []byte("extension")
	}
	return e
}

func appendRange(store *lowtide.Store, from, to, term uint64) {
	var entries []*raft.Log
	for index := from; index <= to; index++ {
		entries = append(entries, entry(index, term))
	}
	for batch := range slices.Chunk(entries, batchSize) {
		check(store.StoreLogs(batch))
	}
}

// open sets nothing but the snapshots, without which a store takes no hold.
func open(path string) *lowtide.Store {
	snapshots := raft.NewInmemSnapshotStore()
	_, transport := raft.NewInmemTransport("")
	check(must(snapshots.Create(raft.SnapshotVersionMax, compacted, 1, members, configEvery, transport)).Close())
	return must(lowtide.Open(path, lowtide.Options{Retention: lowtide.Retention{Snapshots: snapshots}}))
}

func write(path string) *lowtide.Store {
	store := open(path)
	for key, value := range keys {
		check(store.Set([]byte(key), []byte(value)))
	}
	for key, value := range numbers {
		check(store.SetUint64([]byte(key), value))
	}
	appendRange(store, 1, last+200, 1)
	check(store.Hold(hold.Name, hold.Index))
	check(store.DeleteRange(1, compacted))
	check(store.Purge(context.Background()))
	check(store.DeleteRange(rewritten, last+200))
	check(store.StageCommitIndex(committed))
	appendRange(store, rewritten, last, 2)
	equal("a log of three segments or more", true, store.Stats().Segments >= 3)
	return store
}

// checkAndGoOn reads the store as a tool would and as a node would, and then uses it.
func checkAndGoOn(path string) {
	store := must(lowtide.Open(path, lowtide.Options{ReadOnly: true}))
	equal("the commit index", committed, must(store.GetCommitIndex()))
	checkContents(store, last)
	check(store.Close())

	store = open(path)
	checkContents(store, last)
	check(store.StageCommitIndex(committed))
	appendRange(store, last+1, last+batchSize, 2)
	checkContents(store, last+batchSize)
	check(store.Release(hold.Name))
	check(store.Purge(context.Background()))
	equal("the first index without the hold", compacted+1, must(store.FirstIndex()))
	check(store.Close())
}

func checkContents(store *lowtide.Store, end uint64) {
	check(store.Verify(context.Background()))
	equal("the first index", held, must(store.FirstIndex()))
	equal("the last index", end, must(store.LastIndex()))
	equal("the holds", []lowtide.Hold{hold}, store.Holds())
	equal("the number of configurations", last/configEvery, len(must(store.ConfigurationHistory())))
	for key, value := range keys {
		equal(key, value, string(must(store.Get([]byte(key)))))
	}
	for key, value := range numbers {
		equal(key, value, must(store.GetUint64([]byte(key))))
	}
	for index := uint64(held); index <= end; index++ {
		want, got := entry(index, 1), new(raft.Log)
		if index >= rewritten {
			want = entry(index, 2)
		}
		check(store.GetLog(index, got))
		want.AppendedAt, got.AppendedAt = want.AppendedAt.UTC(), got.AppendedAt.UTC()
		equal("an entry", want, got)
	}
	for _, index := range []uint64{held - 1, end + 1} {
		equal(fmt.Sprint("the absence of entry ", index), true, errors.Is(store.GetLog(index, new(raft.Log)), raft.ErrLogNotFound))
	}
}

func equal[T any](what string, want, got T) {
	if !reflect.DeepEqual(want, got) {
		log.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
