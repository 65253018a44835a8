package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/lowtide/lowtide/migrate"
)

func init() { register("migrate", 65, onlyLowtide(migrateBolt)) }

const (
	readBoltName = "reading with raft-boltdb"
	readFileName = "reading the bytes"
	copyFileName = "copying the bytes"
)

func migrateBolt(e *env) error {
	t := e.table("Migrating a bolt file", "migrate.FromBolt, its comparison and flushes included, against GetLog of every entry "+
		"in the same file, a plain read of the file, and a plain copy with a flush.", lowtideName, readBoltName, readFileName, copyFileName)
	t.offPage = []string{readFileName}
	for _, sh := range []shape{{e.size(logEntries / 2), smallEntry}, {e.size(logEntries / 64), 16 * kib}} {
		if err := e.scoped(func() error { return e.migrateShape(t, sh) }); err != nil {
			return err
		}
	}
	return nil
}

func (e *env) migrateShape(t *table, sh shape) error {
	old, err := e.newLog(engine{boltName, openBolt})
	if err != nil {
		return err
	}
	if err := errors.Join(e.fill(old, sh.entries, sh.size), old.shut()); err != nil {
		return err
	}
	dir := e.path()
	path := filepath.Join(dir, "raft.db")
	work := []struct {
		name string
		call func() error
	}{
		{lowtideName, func() error { return migrate.FromBolt(e.ctx, path, migrate.Options{}) }},
		{readBoltName, func() error {
			if err := old.reopen(); err != nil {
				return err
			}
			return errors.Join(e.scan(old, sh.entries, sh.size), old.shut())
		}},
		{readFileName, func() error { return pour(io.Discard, path) }},
		{copyFileName, func() error { return copyAndFlush(path, path+".copy") }},
	}

	caches := []string{"warm"}
	if canEvict {
		caches = append(caches, "cold")
	}
	for _, cache := range caches {
		// A migration leaves its source as it was, so a second name for it will do.
		prepare := func() error {
			if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), os.Link(old.path, path)); err != nil || cache == "warm" {
				return err
			}
			return evict(path)
		}
		var contenders []contender
		for _, w := range work {
			contenders = append(contenders, contender{name: w.name, prepare: prepare, turn: func(s *sample) error { return s.time(w.call) }})
		}
		ss, err := e.interleave(e.size(3), contenders)
		if err != nil {
			return err
		}
		median, label := ss.figures((*sample).median).scaled(1e-3), fmt.Sprintf("%s, %s cache", sh, cache)
		r := t.addTimes(label+", median, ms", median)
		if cache == "warm" {
			r.onPage("%s", sh)
		}
		t.atMost(goal, label+", as a multiple of reading with raft-boltdb", 1/median.over(readBoltName), 1, "×")
	}
	return nil
}

// pour passes a file through memory, which io.Copy alone would leave to the kernel.
func pour(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{f}, make([]byte, mib))
	return err
}

func copyAndFlush(from, to string) error {
	f, err := os.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(pour(f, from), f.Sync(), f.Close())
}
