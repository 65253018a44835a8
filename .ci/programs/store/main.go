// Store writes a node's files, or checks that they hold all that was written.
// .ci/promises builds it on each release and on today's code, so this file may use
// only the API of 60f76b6.
//
//	store kinds             # list the kinds of node that this build can write
//	store write KIND DIR    # and close the store
//	store abandon KIND DIR  # write, and exit with the store open
//	store check KIND DIR
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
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

// kind is one way to set a node up.
type kind struct {
	write func(dir string) *lowtide.Store
	check func(dir string)
}

var kinds = map[string]kind{"plain": {
	write: func(dir string) *lowtide.Store { return write(dir, lowtide.Options{}) },
	check: func(dir string) { checkAndGoOn(dir, lowtide.Options{}) },
}}

func main() {
	log.SetFlags(0)
	if len(os.Args) == 2 && os.Args[1] == "kinds" {
		fmt.Println(strings.Join(slices.Sorted(maps.Keys(kinds)), "\n"))
		return
	}
	if len(os.Args) != 4 {
		log.Fatal("usage: store kinds, or store write|abandon|check KIND DIR")
	}
	verb, dir := os.Args[1], os.Args[3]
	kind, known := kinds[os.Args[2]]
	if !known {
		log.Fatalf("unknown kind %q", os.Args[2])
	}
	switch verb {
	case "write":
		check(kind.write(dir).Close())
	case "abandon":
		kind.write(dir)
	case "check":
		kind.check(dir)
	default:
		log.Fatalf("unknown command %q", verb)
	}
}

func storePath(dir string) string { return filepath.Join(dir, "raft.db") }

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

// open adds the snapshots, without which a store takes no hold.
func open(dir string, opts lowtide.Options) *lowtide.Store {
	snapshots := raft.NewInmemSnapshotStore()
	_, transport := raft.NewInmemTransport("")
	check(must(snapshots.Create(raft.SnapshotVersionMax, compacted, 1, members, configEvery, transport)).Close())
	opts.Retention.Snapshots = snapshots
	return must(lowtide.Open(storePath(dir), opts))
}

func write(dir string, opts lowtide.Options) *lowtide.Store {
	store := open(dir, opts)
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
func checkAndGoOn(dir string, opts lowtide.Options) {
	readOnly := opts
	readOnly.ReadOnly = true
	store := must(lowtide.Open(storePath(dir), readOnly))
	equal("the commit index", committed, must(store.GetCommitIndex()))
	checkContents(store, last)
	check(store.Close())

	store = open(dir, opts)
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
	checkEntries(store, held, end)
	for _, index := range []uint64{held - 1, end + 1} {
		equal(fmt.Sprint("the absence of entry ", index), true, errors.Is(store.GetLog(index, new(raft.Log)), raft.ErrLogNotFound))
	}
}

func checkEntries(store *lowtide.Store, from, to uint64) {
	for index := from; index <= to; index++ {
		want, got := entry(index, 1), new(raft.Log)
		if index >= rewritten {
			want = entry(index, 2)
		}
		check(store.GetLog(index, got))
		want.AppendedAt, got.AppendedAt = want.AppendedAt.UTC(), got.AppendedAt.UTC()
		equal("an entry", want, got)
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
