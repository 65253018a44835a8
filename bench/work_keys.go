package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
)

func init() { register("keys", 52, onlyLowtide(manyKeys)) }

func stableKey(i int) []byte { return fmt.Appendf(nil, "application/%08d", i) }

func manyKeys(e *env) error {
	t := e.table("Many stable keys", "Each Set overwrites a random key of 20 bytes. lowtide's store is migrated from a copy of raft-boltdb's.",
		lowtideName, boltName)
	for _, sh := range []shape{{100, 100}, {e.size(10_000), 100}, {e.size(100_000), 100}, {e.size(1000), 32 * kib}} {
		if err := e.scoped(func() error { return e.keysShape(t, sh) }); err != nil {
			return err
		}
	}
	return nil
}

func (e *env) keysShape(t *table, sh shape) error {
	ours := &raftLog{engine: lowtideWith(lowtide.Options{})}
	theirs := &raftLog{engine: engine{boltName, openBolt}}
	for _, l := range []*raftLog{ours, theirs} {
		dir := e.path()
		l.path = filepath.Join(dir, "raft.db")
		e.atEnd(l.shut)
		if err := errors.Join(os.Mkdir(dir, 0o700), boltWithKeys(l.path, sh)); err != nil {
			return err
		}
	}
	start := time.Now()
	if err := migrate.FromBolt(e.ctx, ours.path, migrate.Options{}); err != nil {
		return err
	}
	migration, heap := time.Since(start), liveHeap()
	if err := ours.reopen(); err != nil {
		return err
	}
	heap = liveHeap() - heap
	if err := theirs.reopen(); err != nil {
		return err
	}

	var setters, getters []contender
	for _, l := range []*raftLog{ours, theirs} {
		rng, version := rand.New(rand.NewPCG(1, 2)), uint64(0)
		setters = append(setters, contender{name: l.name, turn: e.timing(func() error {
			version++
			return l.Set(stableKey(rng.IntN(sh.entries)), payload(version, sh.size))
		})})
		getters = append(getters, contender{name: l.name, turn: e.timing(func() error {
			_, err := l.Get(stableKey(rng.IntN(sh.entries)))
			return err
		})})
	}
	sets, err := e.warmAndInterleave(e.size(8), setters)
	if err != nil {
		return err
	}
	gets, err := e.warmAndInterleave(1, getters)
	if err != nil {
		return err
	}
	set, get := sets.figures((*sample).mean), gets.figures((*sample).mean)
	setRow, getRow := t.addTimes(fmt.Sprintf("%s: Set, mean, µs", sh), set), t.addTimes(fmt.Sprintf("%s: Get, mean, µs", sh), get)
	if sh.entries == e.size(10_000) {
		getRow.speedUp = fmt.Sprintf("Get among %s stable keys of %d B", count(sh.entries), sh.size)
	}
	if sh.entries == e.size(10_000) || sh.size > kib {
		setRow.onPage("`Set`, %s", sh)
		getRow.onPage("`Get`, %s", sh)
	}
	t.add(fmt.Sprintf("%s: migration, ms", sh), figures{lowtideName: migration.Seconds() * 1e3})
	t.add(fmt.Sprintf("%s: heap once open, KiB", sh), figures{lowtideName: heap / kib})
	setLevel := goal
	if sh.size > kib {
		setLevel = must
	}
	t.atLeast(setLevel, fmt.Sprintf("%s: Set vs raft-boltdb", sh), set.over(boltName), 1)
	t.atLeast(must, fmt.Sprintf("%s: Get vs raft-boltdb", sh), get.over(boltName), 1)
	return nil
}

// boltWithKeys makes a raft-boltdb file. It uses one transaction, since
// a flush for each key would take minutes.
func boltWithKeys(path string, sh shape) error {
	empty, err := openBolt(path)
	if err != nil {
		return err
	}
	if err := empty.Close(); err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0, nil)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < sh.entries && err == nil; i++ {
			err = tx.Bucket([]byte("conf")).Put(stableKey(i), payload(uint64(i), sh.size))
		}
		return err
	}), db.Close())
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only moves what pools hold aside
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
