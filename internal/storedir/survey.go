package storedir

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Kind is a kind of file or directory that can hold a node's state, in words that fit
// after "is".
type Kind string

// The kinds that Survey knows. The first three always belong to raft. The others are
// databases, in which a program may keep its log or anything else.
const (
	Store     Kind = "a lowtide store"
	RaftWAL   Kind = "a raft-wal directory"
	Snapshots Kind = "a directory of raft's snapshots"

	Bolt     Kind = "a bolt file"
	SQLite   Kind = "an SQLite database"
	Pebble   Kind = "a Pebble database"
	RocksDB  Kind = "a RocksDB database"
	LevelDB  Kind = "a LevelDB database"
	Badger   Kind = "a Badger database"
	LMDB     Kind = "an LMDB database, as raft-mdb makes"
	OtherWAL Kind = "another engine's write-ahead log"
)

// signatures tell an engine's directory by its names: each pattern must match one. The
// first signature that fits counts.
var signatures = []struct {
	kind     Kind
	patterns []string
}{
	{RaftWAL, []string{WALMetaName}},
	{RaftWAL, []string{walSegmentPattern}},
	{RocksDB, []string{"MANIFEST-[0-9]*", "IDENTITY"}},
	{Pebble, []string{"MANIFEST-[0-9]*", "OPTIONS-[0-9]*"}},
	{Pebble, []string{"marker.manifest.*"}},
	{LevelDB, []string{"MANIFEST-[0-9]*", "CURRENT"}},
	{Badger, []string{"MANIFEST", "KEYREGISTRY"}},
	{Badger, []string{"[0-9]*.vlog"}},
	{LMDB, []string{"data.mdb"}},
	{OtherWAL, []string{"[0-9]*.wal"}},                // etcd's
	{OtherWAL, []string{strings.Repeat("[0-9]", 20)}}, // tidwall/wal
}

// Found is something that Survey recognised.
type Found struct {
	Path string
	Kind Kind
}

func (f Found) String() string { return fmt.Sprintf("%s is %s", f.Path, f.Kind) }

// Survey returns the logs, databases and snapshots at dir. That is dir itself if it is one.
// Otherwise it is those directly in dir, by name, and those in a directory "raft" there,
// where Consul, Nomad and Vault keep theirs. What may not be read, such as lost+found,
// counts as nothing. It changes nothing.
func Survey(fsys vfs.FS, dir string) ([]Found, error) { return survey(fsys, dir, true) }

func survey(fsys vfs.FS, dir string, isTop bool) ([]Found, error) {
	infos, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	if kind := kindOfDirectory(dir, infos); kind != "" {
		return []Found{{dir, kind}}, nil
	}
	var found []Found
	for _, info := range infos {
		path := filepath.Join(dir, info.Name)
		var kind Kind
		switch {
		case info.Dir && info.Name == "raft" && isTop:
			inner, _ := survey(fsys, path, false)
			found = append(found, inner...)
		case info.Dir:
			inner, _ := fsys.List(path)
			kind = kindOfDirectory(path, inner)
		default:
			kind = kindOfFile(fsys, path, info)
		}
		if kind != "" {
			found = append(found, Found{path, kind})
		}
	}
	return found, nil
}

func kindOfDirectory(dir string, infos []vfs.Info) Kind {
	var files, directories []string
	for _, info := range infos {
		if info.Dir {
			directories = append(directories, info.Name)
		} else {
			files = append(files, info.Name)
		}
	}
	switch {
	case matchesAll(files, format.MetaName, format.KeysName), matchesAll(files, "reserve-[12].seg"):
		return Store
	case filepath.Base(dir) == "snapshots" && matchesAll(directories, "[0-9]*-[0-9]*-[0-9]*"):
		return Snapshots
	}
	return engineOf(files)
}

// engineOf returns the other engine whose directory has these names, if there is one.
func engineOf(names []string) Kind {
	for _, signature := range signatures {
		if matchesAll(names, signature.patterns...) {
			return signature.kind
		}
	}
	return ""
}

func matchesAll(names []string, patterns ...string) bool {
	for _, pattern := range patterns {
		matches := func(name string) bool {
			matched, _ := filepath.Match(pattern, name) // the patterns are well formed
			return matched
		}
		if !slices.ContainsFunc(names, matches) {
			return false
		}
	}
	return true
}

// kindOfFile opens no file that SQLite or LMDB may have locked, nor an empty lock file.
// Closing it would release this process's POSIX locks on it.
func kindOfFile(fsys vfs.FS, path string, info vfs.Info) Kind {
	extension := filepath.Ext(path)
	if info.Special || info.Size == 0 || strings.HasSuffix(path, "-shm") || strings.HasSuffix(path, "-lock") {
		return ""
	}
	_, err := fsys.Stat(path + "-wal")
	switch {
	case err == nil || extension == ".sqlite" || extension == ".sqlite3":
		return SQLite
	case extension == ".mdb":
		return LMDB
	case IsBolt(fsys, path):
		return Bolt
	}
	return ""
}

// checkVacant refuses a directory for a new store if a node's state may be in it. The node
// would start empty, and forget its votes and the entries that it has acknowledged.
func checkVacant(fsys vfs.FS, dir string) error {
	found, err := Survey(fsys, dir)
	if err != nil || len(found) == 0 {
		return err
	}
	const mostNamed = 4
	var named []string
	for _, f := range found[:min(len(found), mostNamed)] {
		named = append(named, f.String())
	}
	// A log says more about the next step than snapshots do.
	log := max(0, slices.IndexFunc(found, func(f Found) bool { return f.Kind != Snapshots }))
	return fmt.Errorf("%s is %w, and a new one there would start empty: %s: %s",
		dir, errs.ErrNotStore, strings.Join(named, "; "), found[log].Kind.advice())
}

// advice is the next step for someone who asked for a store where this kind is.
func (k Kind) advice() string {
	switch k {
	case Store:
		return "open that store, or give a new one a directory of its own"
	case Snapshots:
		return "give the path of the node's log, such as raft.db beside the snapshots"
	case Bolt:
		return `if the bolt file is the node's log, open it with package raftboltdb or run "lowtide migrate" on it; ` +
			"if not, give the store a directory of its own"
	case RaftWAL:
		return `run "lowtide migrate" on the raft-wal directory, or call migrate.FromWAL`
	}
	return "if that is the node's log, copy it to a new path with migrate.FromStores; " +
		"if not, give the store a directory of its own"
}
