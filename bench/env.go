package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// scale says how large and how long a run is.
type scale struct {
	shrink  int           // divides log sizes, counts and rounds
	turn    time.Duration // how long a contender works before the next does
	quiet   time.Duration // how long nothing must happen for a store to count as idle
	syncFS  bool          // flush the file system between turns
	patient bool          // raft's timeouts are so long that a busy machine deposes no leader
}

var (
	fullScale  = scale{shrink: 1, turn: 60 * time.Millisecond, quiet: 8 * time.Millisecond, syncFS: true}
	quickScale = scale{shrink: 8, turn: 40 * time.Millisecond, quiet: 4 * time.Millisecond, syncFS: true}
)

// size scales a number of entries, stores or rounds.
func (s scale) size(n int) int { return max(1, n/s.shrink) }

// env is one run of one workload: its directory, what it has open and the
// tables that it has made.
type env struct {
	scale
	ctx        context.Context
	stores     []string
	loads      []string
	repeats    int
	fullGrow   bool
	flushDelay time.Duration
	dir        string
	paths      int
	closers    []func() error
	tables     []*table
}

func runWorkload(ctx context.Context, cfg config, root string, w workload) ([]*table, error) {
	e := &env{
		scale: cfg.scale, ctx: ctx, dir: root,
		stores: cfg.stores, loads: cfg.loads, repeats: cfg.repeats, fullGrow: cfg.fullGrow, flushDelay: cfg.flushDelay,
	}
	err := e.scoped(func() error { return w.run(e) })
	return e.tables, err
}

// scoped runs f, then closes what it opened and removes the files that it made.
func (e *env) scoped(f func() error) error {
	outer := len(e.closers)
	err := f()
	for _, closer := range slices.Backward(e.closers[outer:]) {
		err = errors.Join(err, closer())
	}
	e.closers = slices.Delete(e.closers, outer, len(e.closers))
	return err
}

// atEnd runs closer when the innermost scope ends, last in first out.
func (e *env) atEnd(closer func() error) { e.closers = append(e.closers, closer) }

// path returns an unused path, which is removed when the scope ends.
func (e *env) path() string {
	e.paths++
	path := filepath.Join(e.dir, strconv.Itoa(e.paths))
	e.atEnd(func() error { return os.RemoveAll(path) })
	return path
}

// wants reports whether -stores has the contender.
func (e *env) wants(name string) bool { return slices.Contains(e.stores, slug(name)) }

// slug is a name as it is written where a space will not do.
func slug(name string) string {
	return strings.ToLower(strings.NewReplacer(", ", "-", " ", "-").Replace(name))
}

// sleep waits for d, or until the run is interrupted.
func (e *env) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
	case <-e.ctx.Done():
	}
	return e.ctx.Err()
}

// eachFile visits the regular files at or under path, but for those that a
// store removes meanwhile.
func eachFile(path string, visit func(path string, size int64) error) error {
	return filepath.Walk(path, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			err = visit(path, info.Size())
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// diskUse is the size of the files at or under path.
func diskUse(path string) (total int64, err error) {
	err = eachFile(path, func(_ string, size int64) error {
		total += size
		return nil
	})
	return total, err
}
