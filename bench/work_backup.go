package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/snapstore"
)

func init() { register("backup", 68, onlyLowtide(backups)) }

const (
	backUpName  = "backup"
	restoreName = "restore"
)

// A backedUp is the shape of a node to back up.
type backedUp struct {
	name     string
	state    int
	compress bool
	log      shape
}

func backups(e *env) error {
	t := e.table("Backup and restore", "backup.Write into a file that is then flushed, and backup.Restore from that file, "+
		"against a plain copy of the file with a flush. The cache is warm.", backUpName, restoreName, copyFileName)
	short := shape{e.size(8 * kib), smallEntry}
	for _, node := range []backedUp{
		{"a snapshot in raft's layout", e.size(256 * mib), false, short},
		{"a snapshot in a container", e.size(256 * mib), true, short},
		{"a long log", kib, false, shape{e.size(256 * kib), kib}},
	} {
		if err := e.scoped(func() error { return e.backUpNode(t, node) }); err != nil {
			return err
		}
	}
	return nil
}

// newBackedUp returns a node with a snapshot at index 1, and its log after that.
func (e *env) newBackedUp(node backedUp) (*lowtide.Store, *snapstore.Store, error) {
	dir := e.path()
	snapshots, err := snapstore.Open(dir, snapstore.Options{Compress: node.compress})
	if err != nil {
		return nil, nil, err
	}
	e.atEnd(snapshots.Close)
	if err := (&snapshotter{SnapshotStore: snapshots}).write(randomState(node.state)); err != nil {
		return nil, nil, err
	}
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{Sync: lowtide.SyncNever, Spares: -1})
	if err != nil {
		return nil, nil, err
	}
	e.atEnd(store.Close)
	data, batch := randomState(node.log.size), []*raft.Log{}
	for i := 1; i <= node.log.entries && err == nil; i++ {
		batch = append(batch, &raft.Log{Index: uint64(i), Term: 1, Data: data})
		if len(batch) == 64 || i == node.log.entries {
			err, batch = store.StoreLogs(batch), batch[:0]
		}
	}
	return store, snapshots, errors.Join(err, store.SetUint64([]byte("CurrentTerm"), 1), store.Sync())
}

func (e *env) backUpNode(t *table, node backedUp) error {
	store, snapshots, err := e.newBackedUp(node)
	if err != nil {
		return err
	}
	write := func(path string) error {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		return errors.Join(backup.Write(e.ctx, f, store, snapshots), f.Sync(), f.Close())
	}
	file, made := e.path(), e.path()
	if err := write(file); err != nil {
		return err
	}
	restore := func(dir string) error {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		return backup.Restore(e.ctx, f, dir, backup.RestoreOptions{Servers: []raft.Server{{ID: "n1", Address: "n1"}}})
	}
	entrant := func(name string, into func(path string) error) contender {
		return contender{
			name:    name,
			prepare: func() error { return os.RemoveAll(made) },
			turn:    func(s *sample) error { return s.time(func() error { return into(made) }) },
		}
	}
	ss, err := e.interleave(e.size(7), []contender{
		entrant(backUpName, write), entrant(restoreName, restore),
		entrant(copyFileName, func(path string) error { return copyAndFlush(file, path) }),
	})
	if err != nil {
		return err
	}
	size, err := diskUse(file)
	if err != nil {
		return err
	}
	median := ss.figures((*sample).median).scaled(1e-3)
	t.add(fmt.Sprintf("%s, %s, %s MiB in all, median, ms", node.name, node.log, count(int(size/mib))), median).onPage("%s", node.name)
	for _, name := range []string{backUpName, restoreName} {
		t.atLeast(must, fmt.Sprintf("%s, %s vs %s", node.name, name, copyFileName), median.get(copyFileName)/median.get(name), 0.7)
	}
	return nil
}
