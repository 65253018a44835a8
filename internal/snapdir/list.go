package snapdir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Snapshot is one snapshot on a disk, as far as its small files tell.
type Snapshot struct {
	Meta
	// Path is the snapshot's own directory.
	Path string
	// Key is the key file of a sealed snapshot. Its payload is the envelope.
	Key meta.Image
	// Problem is why the snapshot cannot be used: damage, errs.ErrNewerFormat or an
	// error of the file system. If meta.json could not be read, Meta has only the ID,
	// the term and the index. Its version is then 0 and it has no peers, which makes
	// raft fail even where it starts from a snapshot without opening it.
	Problem error

	fs vfs.FS
}

// List describes the snapshots in dir, newest first in raft's order. It reads no state.
func List(fsys vfs.FS, dir string) ([]Snapshot, error) {
	// A node may add one snapshot and remove another meanwhile, and one pass could
	// miss both. So the names are read until they stand still.
	const maxPasses = 8
	var listed []Snapshot
	var before []string
	for pass := range maxPasses {
		names, err := candidates(fsys, dir)
		if err != nil {
			return nil, err
		}
		if pass > 0 && slices.Equal(names, before) {
			break
		}
		listed, before = nil, names
		for _, name := range names {
			if s, err := Read(fsys, dir, name); err == nil {
				listed = append(listed, s)
			}
		}
	}
	slices.SortFunc(listed, func(a, b Snapshot) int { return compareAge(b, a) })
	return listed, nil
}

// compareAge puts the older first. Raft compares the IDs of two snapshots of one entry as
// text, which is wrong if their times have different numbers of digits.
func compareAge(a, b Snapshot) int {
	nameA, _ := ParseName(a.ID)
	nameB, _ := ParseName(b.ID)
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index),
		cmp.Compare(nameA.Millis, nameB.Millis), cmp.Compare(a.ID, b.ID))
}

func candidates(fsys vfs.FS, dir string) (names []string, err error) {
	entries, err := fsys.List(dir)
	for _, entry := range entries {
		if entry.Dir && !strings.HasSuffix(entry.Name, TempSuffix) {
			names = append(names, entry.Name)
		}
	}
	return names, err
}

// Read describes one snapshot in dir. Its only error is fs.ErrNotExist; whatever
// else is wrong is the snapshot's Problem.
func Read(fsys vfs.FS, dir, id string) (Snapshot, error) {
	missing := fmt.Errorf("snapshot %q in %s: %w", id, dir, fs.ErrNotExist)
	if !filepath.IsLocal(id) || id != filepath.Base(id) || strings.HasSuffix(id, TempSuffix) {
		return Snapshot{}, missing
	}
	s := Snapshot{Path: filepath.Join(dir, id), fs: fsys}
	s.Meta, s.Problem = s.readMeta()
	name, named := ParseName(id)
	// Raft's own meta.json has no checksum, so the name is the only second opinion.
	if s.Problem == nil && (s.ID != id || named && (s.Term != name.Term || s.Index != name.Index)) {
		s.Problem = s.damage(MetaFile, "it disagrees with the directory's name")
	}
	switch {
	case s.Problem != nil && !named:
		return Snapshot{}, missing // somebody else's directory, or a copy set aside
	case s.Problem != nil:
		s.Meta = Meta{SnapshotMeta: raft.SnapshotMeta{ID: id, Term: name.Term, Index: name.Index}}
	case s.Sealed():
		s.Key, s.Problem = s.readKey()
	}
	if s.Problem != nil && s.gone() {
		return Snapshot{}, missing
	}
	return s, nil
}

func (s Snapshot) readMeta() (Meta, error) {
	file, err := s.openFile(MetaFile)
	if err != nil {
		return Meta{}, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.NewSectionReader(file, 0, MaxMeta))
	if err != nil {
		return Meta{}, err
	}
	m, err := DecodeMeta(content)
	switch {
	case errors.Is(err, errs.ErrNewerFormat):
		return Meta{}, fmt.Errorf("%s was %w", s.Path, err)
	case err != nil:
		return Meta{}, s.damage(MetaFile, err.Error())
	}
	return m, nil
}

// keySpec names the key file of the snapshot whose directory is path. It is a small
// file of two images, so that wrapping the key again is atomic and needs no space.
func keySpec(fsys vfs.FS, path string) meta.PairSpec {
	const magic format.Magic = "lowtideW"
	return meta.PairSpec{FS: fsys, Path: filepath.Join(path, KeyFile), Magic: magic, HoldsKey: true}
}

func (s Snapshot) readKey() (meta.Image, error) {
	image, err := meta.ReadPair(keySpec(s.fs, s.Path))
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		return meta.Image{}, s.damage(KeyFile, "it is missing, or neither of its images checks out")
	case err == nil && image.Store != s.Container.Salt:
		return meta.Image{}, s.damage(KeyFile, "it belongs to another snapshot")
	}
	return image, err
}

// openFile tells a file that is missing from a snapshot that has been removed.
func (s Snapshot) openFile(name string) (vfs.File, error) {
	file, err := s.fs.Open(filepath.Join(s.Path, name), vfs.Read)
	if errors.Is(err, fs.ErrNotExist) && !s.gone() {
		return nil, s.damage(name, "the file is missing")
	}
	return file, err
}

func (s Snapshot) gone() bool {
	info, err := s.fs.Stat(s.Path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !info.Dir
}

func (s Snapshot) damage(file, why string) error { return corrupt(filepath.Join(s.Path, file), 0, why) }
