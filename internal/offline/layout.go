package offline

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Layout says where a node's files lie under their common parent, with slashes between names.
// The zero value is the usual one: StoreName, which has the term too, beside "snapshots".
type Layout struct {
	// Log is the log's store, and Snapshots the directory that has a directory for each snapshot.
	Log, Snapshots string
	// Stable is empty if the log's store has the term. StableIsBolt says that it is a raft-boltdb file.
	Stable       string
	StableIsBolt bool
}

const maxLayoutName = 1024

var usualLayout = Layout{Log: StoreName, Snapshots: snapdir.Dir}

// Spelled returns l with the names of the usual layout, if it is that.
func (l Layout) Spelled() Layout {
	if l == (Layout{}) {
		return usualLayout
	}
	return l
}

// Under returns the files of a node that has this layout in dir.
func (l Layout) Under(dir string) Files {
	l = l.Spelled()
	files := Files{Path: filepath.Join(dir, l.Log), Snapshots: filepath.Join(dir, l.Snapshots)}
	if l.Stable != "" {
		files.Stable = filepath.Join(dir, l.Stable)
	}
	return files
}

// nested reports whether the snapshots are in the log's own directory.
func (l Layout) nested() bool { return l.Snapshots == l.Log+"/"+snapdir.Dir }

// check refuses names that lead out of a directory, or into each other, or that a restore uses itself.
func (l Layout) check() error {
	l = l.Spelled()
	names := []string{l.Log, l.Snapshots, markerName}
	if l.nested() {
		names = []string{l.Log, markerName}
	}
	if l.Stable != "" || l.StableIsBolt {
		names = append(names, l.Stable)
	}
	for i, name := range names {
		_, err := filepath.Localize(name)
		if err != nil || name == "." || len(name) > maxLayoutName || strings.Contains(strings.ToLower(name), ".lowtide-") {
			return fmt.Errorf("%.100q is no name for a node's file within its directory", name)
		}
		for j, other := range names {
			if i != j && strings.HasPrefix(strings.ToLower(name)+"/", strings.ToLower(other)+"/") {
				return fmt.Errorf("%q lies within %q, and each needs a place of its own", name, other)
			}
		}
	}
	return nil
}

// layoutOf returns the layout of a node's files, whose Snapshots is the directory that has them.
func layoutOf(f Files) Layout {
	if !f.isApart() {
		f.Stable = ""
	}
	log := storedir.Absolute(f.FS, f.Path)
	for parent := filepath.Dir(log); ; parent = filepath.Dir(parent) {
		l := Layout{Log: f.nameUnder(parent, log), Snapshots: f.nameUnder(parent, f.Snapshots)}
		if f.Stable != "" {
			l.Stable = f.nameUnder(parent, f.Stable)
		}
		switch {
		case l.Snapshots != "" && (l.Stable != "" || f.Stable == ""):
		case parent != filepath.Dir(parent):
			continue
		default: // they are on different drives, so they come back side by side
			l = Layout{Log: filepath.Base(log), Snapshots: filepath.Base(f.Snapshots)}
			if f.Stable != "" {
				l.Stable = filepath.Base(f.Stable)
			}
		}
		if l == usualLayout {
			return Layout{}
		}
		return l
	}
}

// nameUnder returns the name of path within parent, which it may reach through a link, or nothing.
func (f Files) nameUnder(parent, path string) string {
	path = storedir.Absolute(f.FS, path)
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if dir == parent || isSameDir(dir, parent) {
			name, _ := filepath.Rel(dir, path) // it is in dir
			return filepath.ToSlash(name)
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}
