package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/vfs"
)

// storePath returns a PATH operand in a form that stays valid when a directory at that
// path is replaced, by a file too. Shells complete "raft.db" to "raft.db/".
func storePath(given string) string {
	path := given
	for len(path) > len(filepath.VolumeName(path))+1 && os.IsPathSeparator(path[len(path)-1]) {
		path = path[:len(path)-1]
	}
	if base := filepath.Base(path); path != "" && (base == "." || base == "..") {
		return vfs.Absolute(disk, path)
	}
	return path
}

var disk vfs.OS

// files returns the node's files that a command line names. snapshots may be empty.
func (a *app) files(path, snapshots string) offline.Files {
	return offline.Files{FS: disk, Path: path, Stable: storePath(a.stable), Snapshots: snapshots, Stage: a.bar.stage}
}

// nodeWords returns the part of a command line that names a node's files.
func (a *app) nodeWords(path, snapshots string) string {
	words := shellWord(path)
	if a.stable != "" {
		words += " --stable " + shellWord(a.stable)
	}
	return words + " --snapshots " + shellWord(snapshots)
}

// read calls show with a source, and again with a new one if a running node overtakes it.
func read(ctx context.Context, files offline.Files, show func(*offline.Source) error) error {
	return offline.UntilSteady(func() error {
		src, err := files.Open(ctx)
		if err != nil {
			return err
		}
		defer src.Close()
		return show(src)
	})
}

// examine surveys a store that is to be replaced. A dry run takes no lock.
func examine(ctx context.Context, files offline.Files, apply bool) (*offline.Source, error) {
	if apply {
		return files.OpenToReplace(ctx)
	}
	return files.OpenSurveyed(ctx)
}
