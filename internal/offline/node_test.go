package offline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

const (
	dir      = "/node"
	nodeTerm = 3
)

var (
	path     = filepath.Join(dir, StoreName)
	alone    = raft.Configuration{Servers: []raft.Server{{ID: "new", Address: "new:1"}}}
	everyone = raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a:1"}, {ID: "b", Address: "b:1"}}}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func do(err error) { must(0, err) }

// Entry n was stored at second n. Snapshots are taken now, which is much later.
func second(n uint64) time.Time { return time.Unix(int64(n), 0) }

func dataOf(index uint64) []byte { return fmt.Appendf(nil, "%0100d", index) }

// run is entries of one term.
type run struct{ first, last, term uint64 }

// node describes a stopped node. Its snapshots are all of term 2.
type node struct {
	log       []run
	snapshots []uint64
	damaged   uint64 // the snapshot whose state is damaged
	term      uint64 // nodeTerm, unless set
	opts      snapdir.Options
}

func (n node) build() *simdisk.Disk {
	disk := simdisk.New()
	n.opts.Retain = 9
	snapshots := must(snapdir.Open(disk, dir, n.opts))
	defer snapshots.Close()
	for _, index := range n.snapshots {
		if id := take(snapshots, index); index == n.damaged {
			do(disk.Flip(filepath.Join(dir, "snapshots", id, "state.bin"), 0))
		}
	}
	store := must(storetest.Open(path, lowtide.Options{SegmentSize: 64 << 10, Keys: n.opts.Keys}, storetest.Env{FS: disk, Manual: true}))
	do(store.SetKeys(map[string][]byte{format.TermKey: binary.BigEndian.AppendUint64(nil, cmp.Or(n.term, nodeTerm)), "app": []byte("value")}))
	for _, r := range n.log {
		for index := r.first; index <= r.last; index++ {
			do(store.AppendAt([]*raft.Log{{Index: index, Term: r.term, Data: dataOf(index)}}, second(index)))
		}
	}
	do(store.Close())
	return disk
}

func take(snapshots *snapdir.Store, index uint64) string {
	sink := must(snapshots.Create(1, index, 2, everyone, 1, nil))
	must(sink.Write(dataOf(index)))
	do(sink.Close())
	return sink.ID()
}

func backupOf(disk *simdisk.Disk) *Backup {
	return must(Files{FS: disk, Path: path, Snapshots: dir}.Backup())
}

func backUp(disk *simdisk.Disk) ([]byte, error) {
	var stream bytes.Buffer
	err := backupOf(disk).Write(context.Background(), &stream)
	return stream.Bytes(), err
}

func restore(disk *simdisk.Disk, stream []byte, target Target) error {
	target.Members = alone
	_, err := Restore(context.Background(), disk, bytes.NewReader(stream), dir, target)
	return err
}

// recoverNode does what the command does with --apply.
func recoverNode(disk *simdisk.Disk, target Target) (r Recovery, err error) {
	ctx := context.Background()
	src, err := Files{FS: disk, Path: path, Snapshots: dir}.OpenToReplace(ctx)
	if err != nil {
		return r, err
	}
	defer src.Close()
	target.Members = alone
	if r, err = src.PlanRecovery(ctx, target); err != nil {
		return r, err
	}
	_, _, err = r.Apply(ctx)
	return r, err
}

// started is what raft would find in a node.
type started struct {
	applied uint64 // the last command
	founded bool   // it has the new membership, under a term that the store has too
}

var errRefused = errors.New("the store does not open")

// start reads a node as raft does when it starts, and checks every byte on the way.
func start(disk *simdisk.Disk, opts snapdir.Options) (s started, err error) {
	snapshots, err := snapdir.Open(disk, dir, opts)
	if err != nil {
		return s, err
	}
	defer snapshots.Close()
	store, err := storetest.Open(path, lowtide.Options{Keys: opts.Keys}, storetest.Env{FS: disk, Manual: true})
	if err != nil {
		return s, errors.Join(errRefused, err)
	}
	defer store.Close()
	if listed := must(snapshots.List()); len(listed) > 0 {
		_, state, err := snapshots.Open(listed[0].ID)
		if err != nil {
			return s, err
		}
		defer state.Close()
		if s.applied = listed[0].Index; !bytes.Equal(must(io.ReadAll(state)), dataOf(s.applied)) {
			return s, errors.New("the snapshot has the wrong state")
		}
	}
	for index := s.applied + 1; index <= store.Inside.Log.Visible().Log.Last(); index++ {
		var entry raft.Log
		if err := store.Inside.Read(index, &entry); err != nil {
			return s, fmt.Errorf("entry %d: %w", index, err)
		}
		if _, ok := confdb.Membership(&entry); ok {
			s.founded = entry.Term > nodeTerm && entry.Term == format.Number(must(store.Get([]byte(format.TermKey))))
		} else if s.applied = index; !bytes.Equal(entry.Data, dataOf(index)) {
			return s, fmt.Errorf("entry %d is wrong", index)
		}
	}
	if value, err := store.Get([]byte("app")); s.applied > 0 && string(value) != "value" {
		return s, errors.Join(errors.New("the stable key is wrong"), err)
	}
	return s, nil
}
