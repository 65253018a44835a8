package main

// This file may use the API of 0e54384. It is left out of the build on 60f76b6.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/snapstore"
)

// node is a store with a values file, a snapshot, and a backup of both.
type node struct {
	compress bool
	keys     lowtide.KeyWrapper
}

func init() {
	secret := must(lowtide.StaticKeys(bytes.Repeat([]byte{7}, 32)))
	for name, n := range map[string]node{
		"values":               {},
		"compressed":           {compress: true},
		"encrypted":            {keys: secret},
		"compressed-encrypted": {compress: true, keys: secret},
	} {
		kinds[name] = kind{write: n.write, check: n.check}
	}
}

// values are too many and too long for the keys file.
func values() map[string][]byte {
	all := map[string][]byte{"long": bytes.Repeat([]byte("long"), 20_000)}
	for i := range 200 {
		all[fmt.Sprint("key ", i)] = fmt.Append(nil, "value ", i)
	}
	return all
}

// state is some megabytes, so that a container needs several chunks for it.
func state() (data []byte) {
	for line := range 400_000 {
		data = fmt.Appendln(data, "line", line)
	}
	return data
}

func backupPath(dir string) string { return filepath.Join(dir, "backup") }

func (n node) openSnapshots(dir string) *snapstore.Store {
	return must(snapstore.Open(dir, snapstore.Options{Compress: n.compress, Keys: n.keys, Logger: hclog.NewNullLogger()}))
}

func (n node) write(dir string) *lowtide.Store {
	store := write(dir, lowtide.Options{Keys: n.keys})
	for key, value := range values() {
		check(store.Set([]byte(key), value))
	}
	equal("the number of values files", 1, len(must(filepath.Glob(filepath.Join(storePath(dir), "*values*")))))

	snapshots := n.openSnapshots(dir)
	_, transport := raft.NewInmemTransport("")
	sink := must(snapshots.Create(raft.SnapshotVersionMax, compacted, 1, members, configEvery, transport))
	must(sink.Write(state()))
	check(sink.Close())

	file := must(os.Create(backupPath(dir)))
	check(backup.Write(context.Background(), file, store, snapshots))
	check(file.Close())
	check(snapshots.Close())
	return store
}

func (n node) check(dir string) {
	equal("the snapshot's members", members, n.checkFiles(dir).Configuration)
	checkAndGoOn(dir, lowtide.Options{Keys: n.keys})

	restored := filepath.Join(dir, "restored")
	stream := bytes.NewReader(must(os.ReadFile(backupPath(dir))))
	check(backup.Restore(context.Background(), stream, restored, backup.RestoreOptions{Servers: members.Servers}))
	n.checkFiles(restored)
}

// checkFiles checks what a node and the one restored from its backup have in common.
func (n node) checkFiles(dir string) *raft.SnapshotMeta {
	if n.keys != nil {
		_, err := lowtide.Open(storePath(dir), lowtide.Options{})
		equal("the need for a key", true, errors.Is(err, lowtide.ErrWrongKey))
	}
	store := must(lowtide.Open(storePath(dir), lowtide.Options{Keys: n.keys, ReadOnly: true}))
	check(store.Verify(context.Background()))
	checkEntries(store, compacted+1, last)
	for key, value := range values() {
		equal(key, value, must(store.Get([]byte(key))))
	}
	check(store.Close())

	snapshots := n.openSnapshots(dir)
	listed := must(snapshots.List())
	equal("the number of snapshots", 1, len(listed))
	meta, reader, err := snapshots.Open(listed[0].ID)
	check(err)
	equal("the snapshot's index and term", [2]uint64{compacted, 1}, [2]uint64{meta.Index, meta.Term})
	equal("that the snapshot's state is whole", true, bytes.Equal(state(), must(io.ReadAll(reader))))
	check(reader.Close())
	check(snapshots.Close())
	return meta
}
