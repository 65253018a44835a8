package simdisk

import (
	"io/fs"
	"path/filepath"
	"slices"
)

// The helpers here reach past the process. The hook does not see them, they
// work after a crash and on a full disk, and what they change is durable.

// Files returns the paths of the files under dir, at any depth, sorted. A
// missing directory has none.
func (d *Disk) Files(dir string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.findDir(dir)
	if err != nil {
		return nil
	}
	return n.files(dir)
}

func (n *node) files(path string) []string {
	if !n.isDir() {
		return []string{path}
	}
	var paths []string
	for _, name := range sorted(n.names) {
		paths = append(paths, n.names[name].files(filepath.Join(path, name))...)
	}
	return paths
}

// ReadFile returns a copy of a file's bytes as the cache has them.
func (d *Disk) ReadFile(name string) (data []byte, err error) {
	err = d.tamper(name, func(n *node) error {
		data = make([]byte, n.cache.size)
		n.cache.read(data[:n.within(len(n.cache.sectors)*SectorSize, 0)], 0)
		return nil
	})
	return data, err
}

// MkdirAll makes a directory and any missing parents.
func (d *Disk) MkdirAll(dir string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, err := d.plant(split(dir), newDir())
	if err == nil {
		_, err = d.findDir(dir)
	}
	return err
}

// WriteFile gives a file new contents, making it and its parents if need be.
func (d *Disk) WriteFile(name string, data []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := d.plant(split(name), &node{}); err != nil {
		return err
	}
	n, err := d.findFile(name)
	if err != nil {
		return err
	}
	d.truncate(n, int64(len(data)))
	n.overwrite(data, 0)
	return nil
}

// plant makes whatever is missing of a path, with leaf at its end.
func (d *Disk) plant(names []string, leaf *node) (*node, error) {
	if len(names) == 0 {
		return d.root, nil
	}
	last := len(names) - 1
	dir, err := d.plant(names[:last], newDir())
	if err != nil {
		return nil, err
	}
	if !dir.isDir() {
		return nil, &fs.PathError{Op: "mkdir", Path: filepath.Join(names[:last]...), Err: fs.ErrExist}
	}
	if name := names[last]; dir.names[name] == nil {
		d.change(dir, binding{name: name, to: leaf})
		dir.harden(name)
	}
	return dir.names[names[last]], nil
}

// harden makes one name durable. If it has a past that is unflushed, the whole
// directory is flushed, since a change cannot outlive those it builds on.
func (n *node) harden(name string) {
	last := len(n.changes) - 1
	from := last
	if slices.ContainsFunc(slices.Concat(n.changes[:last]...), func(b binding) bool { return b.name == name }) {
		from = 0
	}
	for _, c := range n.changes[from:] {
		c.apply(n.durable)
	}
	n.changes = n.changes[:from]
}

// Damage overwrites bytes inside a file.
func (d *Disk) Damage(name string, off int64, data []byte) error {
	return d.tamper(name, func(n *node) error {
		if off < 0 || n.within(len(data), off) < len(data) {
			return fs.ErrInvalid
		}
		n.overwrite(data, off)
		return nil
	})
}

// Flip inverts one byte of a file.
func (d *Disk) Flip(name string, off int64) error {
	return d.tamper(name, func(n *node) error {
		if off < 0 || off >= n.cache.size {
			return fs.ErrInvalid
		}
		var b [1]byte
		n.cache.read(b[:], off)
		n.overwrite([]byte{^b[0]}, off)
		return nil
	})
}

// Truncate sets a file's length. A mapping shows zeros where bytes were cut.
func (d *Disk) Truncate(name string, size int64) error {
	return d.tamper(name, func(n *node) error {
		if size < 0 {
			return fs.ErrInvalid
		}
		d.truncate(n, size)
		return nil
	})
}

// Delete removes a file, even one that a strict Disk would keep.
func (d *Disk) Delete(name string) error {
	return d.tamper(name, func(n *node) error {
		at, err := d.find(name)
		if err == nil {
			d.change(at.dir, binding{name: at.name, from: n})
			at.dir.harden(at.name)
			d.unlink(n)
		}
		return err
	})
}

func (d *Disk) tamper(name string, act func(*node) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.findFile(name)
	if err == nil {
		err = act(n)
	}
	return pathError(Op{Kind: "inspect", Name: name}, err)
}

func (d *Disk) truncate(n *node, size int64) {
	if cut := n.cache.size - size; cut > 0 {
		n.overwrite(make([]byte, cut), size)
	}
	d.used += space(size) - space(n.cache.size)
	n.cache.size, n.platter.size, n.sizes = size, size, nil
}

// overwrite puts p in the cache, and its sectors on the platter.
func (n *node) overwrite(p []byte, off int64) {
	written := map[int]bool{}
	n.cache.write(p, off, func(i int, s *sector) {
		n.platter.set(i, s)
		if len(n.writes) > 0 {
			written[i] = true
		}
	})
	n.writes = slices.DeleteFunc(slices.Clone(n.writes), func(w sectorWrite) bool { return written[w.index] })
	for _, view := range n.views {
		copyUnordered(view.window(off, len(p)), p)
	}
}

// copyUnordered fills dst out of the race detector's sight. A store can be asked to order
// its own writes with the reads of a mapping, but damage comes when it likes. The built-in
// copy would be watched even here.
//
//go:norace
func copyUnordered(dst, src []byte) {
	for i := range dst {
		dst[i] = src[i]
	}
}
