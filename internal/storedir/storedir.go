// Package storedir decides what a path holds, makes, opens and locks a store's directory,
// and puts a copy in its place with a [Swap].
//
//  1. A store is the directory that it opened, and not a path. Whoever opens one reaches
//     its files through the vfs.Dir that this package returns.
//  2. No new store is made where a node's state may lie, nor at a path that a swap has vacated.
//  3. A swap moves nothing until the copy and its plan are durable, and removes the plan only
//     once the moves are. After a crash, FinishSwap completes it or calls it off.
//  4. A swap keeps what it replaces, under another name.
//
// The lock on a path is taken before the lock on its copy. Neither is waited for, but by Await.
package storedir

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

const lockPoll = 20 * time.Millisecond

// Check returns nil if path holds a store, though perhaps a damaged one.
func Check(fsys vfs.FS, path string) error {
	if err := PendingSwap(fsys, path); err != nil {
		return err
	}
	info, err := fsys.Stat(path)
	if err != nil {
		return err
	}
	if !info.Dir {
		return notStore(fsys, path)
	}
	exists, err := inspect(fsys, path)
	if err == nil && !exists {
		return fmt.Errorf("%s is %w", path, errs.ErrNotStore)
	}
	return err
}

// Await repeats try for up to timeout while it gives vfs.ErrLocked.
func Await(ctx context.Context, timeout time.Duration, try func() error) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(min(lockPoll, timeout-time.Since(start))) {
		if err := try(); !errors.Is(err, vfs.ErrLocked) || time.Since(start) >= timeout {
			return err
		}
	}
	return ctx.Err()
}

// inspect reports whether dir has any of a store's files. If only some are
// there it is a damaged store, never a new one.
func inspect(fsys vfs.FS, dir string) (exists bool, err error) {
	if info, err := fsys.Stat(filepath.Join(dir, format.MetaName)); err == nil && !info.Dir {
		return true, nil // without the listing, which takes a call for each file
	}
	files, err := List(fsys, dir)
	if err != nil {
		return false, err
	}
	if kind := engineOf(files.Others); !files.Any && kind != "" {
		return false, fmt.Errorf("%s is %s, %w: %s", dir, kind, errs.ErrNotStore, kind.advice())
	}
	return files.Any, nil
}

// IsBolt reports whether the file at path is a bolt database, though perhaps a damaged one.
func IsBolt(fsys vfs.FS, path string) bool { return boltfile.Is(fsys, path) }

func notStore(fsys vfs.FS, path string) error {
	if IsBolt(fsys, path) {
		return fmt.Errorf(`%s is a bolt file, %w: run "lowtide migrate %s", or open it with package raftboltdb`,
			path, errs.ErrNotStore, errs.ShellWord(path))
	}
	if info, err := fsys.Stat(path); err == nil && !info.Special {
		file, err := fsys.Open(path, vfs.Read)
		if err != nil {
			return err // it may well be a bolt file
		}
		defer file.Close()
	}
	return fmt.Errorf("%s is a file, %w: a store is a directory", path, errs.ErrNotStore)
}
