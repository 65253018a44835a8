package simdisk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lowtide/lowtide/internal/vfs"
)

// change is one atomic change to a directory.
type change []binding

// binding gives a name another node. Nil is no node.
type binding struct {
	name     string
	from, to *node
}

// apply makes the change, unless it builds on an earlier one that was lost.
func (c change) apply(names map[string]*node) {
	for _, b := range c {
		if names[b.name] != b.from {
			return
		}
	}
	for _, b := range c {
		if b.to == nil {
			delete(names, b.name)
		} else {
			names[b.name] = b.to
		}
	}
}

func (d *Disk) change(dir *node, c ...binding) {
	change(c).apply(dir.names)
	dir.changes = append(dir.changes, c)
	if d.lacks(SyncDir) {
		dir.flushNames()
	}
}

func (n *node) flushNames() { n.durable, n.changes = maps.Clone(n.names), nil }

// place is where a path leads. Its node is nil if the last name is free, and
// its dir is nil for the root or an anchor.
type place struct {
	dir, node *node
	name      string
}

func split(path string) []string {
	path = filepath.Clean(path)
	path = strings.Trim(path[len(filepath.VolumeName(path)):], string(filepath.Separator))
	if path == "" || path == "." {
		return nil
	}
	return strings.Split(path, string(filepath.Separator))
}

func (d *Disk) locate(path string) (place, error) {
	at := place{node: d.root}
	if rel, inside := d.anchor.relative(path); inside {
		if d.anchor.closed {
			return place{}, fs.ErrClosed
		}
		at.node, path = d.anchor.node, rel
	}
	for _, name := range split(path) {
		switch {
		case at.node == nil || at.node.unlinked:
			return place{}, fs.ErrNotExist
		case !at.node.isDir():
			return place{}, syscall.ENOTDIR
		}
		at = place{dir: at.node, node: at.node.names[name], name: name}
	}
	return at, nil
}

// find is locate for a path that must exist.
func (d *Disk) find(path string) (place, error) {
	at, err := d.locate(path)
	if err == nil && at.node == nil {
		err = fs.ErrNotExist
	}
	return at, err
}

func (d *Disk) findFile(path string) (*node, error) {
	at, err := d.find(path)
	if err == nil && at.node.isDir() {
		err = syscall.EISDIR
	}
	return at.node, err
}

func (d *Disk) findDir(path string) (*node, error) {
	at, err := d.find(path)
	if err == nil && !at.node.isDir() {
		err = syscall.ENOTDIR
	}
	return at.node, err
}

// on runs act on the node that find gives for op's path.
func (d *Disk) on(op Op, find func(string) (*node, error), act func(*node) error) error {
	return d.do(op, func() error {
		n, err := find(op.Name)
		if err != nil {
			return err
		}
		return act(n)
	})
}

// link gives n a name that must be free.
func (d *Disk) link(path string, n *node) (*node, error) {
	at, err := d.locate(path)
	if err != nil {
		return nil, err
	}
	if at.node != nil {
		return nil, fs.ErrExist
	}
	d.change(at.dir, binding{name: at.name, to: n})
	return n, nil
}

// Open implements vfs.FS.
func (d *Disk) Open(name string, mode vfs.Mode) (f vfs.File, err error) {
	op, find := Op{Kind: Open, Name: name}, d.findFile
	if mode&vfs.Create == vfs.Create {
		op.Kind = Create
		find = func(path string) (*node, error) { return d.link(path, &node{}) }
	}
	err = d.on(op, find, func(n *node) error {
		n.refs++
		f = &file{handle: d.newHandle(n, name), mode: mode}
		return nil
	})
	return f, err
}

// Map implements vfs.FS.
func (d *Disk) Map(name string) (m vfs.Mapping, err error) {
	err = d.on(Op{Kind: Map, Name: name}, d.findFile, func(n *node) error {
		view := newMapping(d.newHandle(n, name))
		n.refs++
		n.views = append(n.views, view)
		m = view
		return nil
	})
	return m, err
}

func (n *node) describe(name string) vfs.Info {
	return vfs.Info{Name: name, Size: n.cache.size, Dir: n.isDir()}
}

// Stat implements vfs.FS.
func (d *Disk) Stat(name string) (info vfs.Info, err error) {
	err = d.do(Op{Kind: Stat, Name: name}, func() error {
		at, err := d.find(name)
		if err == nil {
			info = at.node.describe(filepath.Base(name))
		}
		return err
	})
	return info, err
}

// List implements vfs.FS.
func (d *Disk) List(dir string) (infos []vfs.Info, err error) {
	err = d.on(Op{Kind: List, Name: dir}, d.findDir, func(n *node) error {
		for _, name := range sorted(n.names) {
			infos = append(infos, n.names[name].describe(name))
		}
		return nil
	})
	return infos, err
}

func sorted(names map[string]*node) []string { return slices.Sorted(maps.Keys(names)) }

// Mkdir implements vfs.FS.
func (d *Disk) Mkdir(name string) error {
	return d.do(Op{Kind: Mkdir, Name: name}, func() error {
		_, err := d.link(name, newDir())
		return err
	})
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	return d.do(Op{Kind: Remove, Name: name}, func() error {
		at, err := d.find(name)
		switch {
		case err != nil:
			return err
		case at.dir == nil || len(at.node.names) > 0:
			return syscall.ENOTEMPTY
		case d.inUse(at.node):
			return ErrInUse
		}
		d.change(at.dir, binding{name: at.name, from: at.node})
		d.unlink(at.node)
		return nil
	})
}

func (d *Disk) unlink(n *node) {
	if n != nil {
		n.unlinked = true
		d.reclaim(n)
	}
}

func (d *Disk) inUse(n *node) bool {
	if !d.strict || n == nil {
		return false
	}
	for _, child := range n.names {
		if d.inUse(child) {
			return true
		}
	}
	return n.refs > 0
}

// move runs act on the two places of a Rename or an Exchange.
func (d *Disk) move(op Op, act func(from, to place) error) error {
	return d.do(op, func() error {
		from, err := d.find(op.Name)
		if err != nil {
			return err
		}
		to, err := d.locate(op.To)
		switch {
		case err != nil || from.node == to.node:
			return err
		case from.dir != to.dir:
			return syscall.EXDEV
		case d.inUse(from.node) || d.inUse(to.node):
			return ErrInUse
		}
		return act(from, to)
	})
}

// Rename implements vfs.FS.
func (d *Disk) Rename(from, to string) error {
	return d.move(Op{Kind: Rename, Name: from, To: to}, func(from, to place) error {
		switch {
		case to.node != nil && to.node.isDir():
			return fs.ErrExist // as os.Rename has it, even for an empty one
		case to.node != nil && from.node.isDir():
			return syscall.ENOTDIR
		}
		d.change(from.dir, binding{from.name, from.node, nil}, binding{to.name, to.node, from.node})
		d.unlink(to.node)
		return nil
	})
}

// Exchange implements vfs.FS.
func (d *Disk) Exchange(a, b string) error {
	return d.move(Op{Kind: Exchange, Name: a, To: b}, func(a, b place) error {
		if d.lacks(Exchange) {
			return errors.ErrUnsupported
		}
		if b.node == nil {
			return fs.ErrNotExist
		}
		d.change(a.dir, binding{a.name, a.node, b.node}, binding{b.name, b.node, a.node})
		return nil
	})
}

// SyncDir implements vfs.FS. After a failure the changes are still unflushed.
func (d *Disk) SyncDir(dir string, why vfs.Flush) error {
	return d.on(Op{Kind: SyncDir, Name: dir, Why: why}, d.findDir, func(n *node) error {
		if _, inside := d.anchor.relative(dir); inside && d.lacks(SyncDir) {
			d.anchor.cannotFlush = true
		}
		if !d.skips(why) {
			n.flushNames()
		}
		return nil
	})
}

// Lock implements vfs.FS. The lock belongs to the directory, not to its name.
func (d *Disk) Lock(dir string, shared bool) (held io.Closer, err error) {
	err = d.do(Op{Kind: Lock, Name: dir}, func() error {
		at, err := d.find(dir)
		switch {
		case err != nil:
			return err
		case at.node.holders < 0 || at.node.holders > 0 && !shared:
			return vfs.ErrLocked
		case shared:
			at.node.holders++
		default:
			at.node.holders = -1
		}
		held = &lock{d.newHandle(at.node, dir)}
		return nil
	})
	return held, err
}

// Free implements vfs.FS.
func (d *Disk) Free(dir string) (free int64, err error) {
	err = d.on(Op{Kind: Free, Name: dir}, d.findDir, func(*node) error {
		if d.lacks(Free) {
			return errors.ErrUnsupported
		}
		free = d.free()
		return nil
	})
	return free, err
}
