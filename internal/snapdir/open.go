package snapdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// OpenFile opens the state file of one snapshot in dir.
func OpenFile(fsys vfs.FS, dir, id string) (File, error) {
	s, err := Read(fsys, dir, id)
	if err != nil {
		return File{}, err
	}
	return s.OpenFile()
}

// OpenFile opens the state file, which stays readable if the snapshot is removed. It returns
// the snapshot's Problem, fs.ErrNotExist if it has gone, or errs.ErrChanged if it has been
// encrypted since s was read.
func (s Snapshot) OpenFile() (File, error) {
	file, err := s.openState()
	if err != nil {
		return File{}, err
	}
	return s.contentOf(file), nil
}

// Check is File.Check.
func (s Snapshot) Check(ctx context.Context, keys seal.Wrapper, progress Progress) error {
	file, err := s.OpenFile()
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Watched(ctx, progress).Check(keys)
}

// open returns a Reader of the state. With check it first holds the whole file to its checksums,
// because a state machine may take a failed Read for the end of the state.
func (s Snapshot) open(keys seal.Wrapper, check bool) (*Reader, error) {
	file, err := s.openState()
	if err != nil {
		return nil, err
	}
	c, err := s.contentOf(file).unlock(keys)
	r := newReader(s.contentOf(file), c)
	if err == nil && check {
		c.skim = true
		first := newReader(s.contentOf(file), c)
		_, err = first.WriteTo(io.Discard)
		r.lanes = first.lanes // with their buffers
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// DataKey returns the snapshot's key, which is nil if it is not sealed, or its Problem.
func (s Snapshot) DataKey(keys seal.Wrapper) (*seal.DataKey, error) {
	if s.Problem != nil || !s.Sealed() {
		return nil, s.Problem
	}
	key, err := seal.Unwrap(keys, s.Key.Payload)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Path, err)
	}
	return &key, nil
}

func (s Snapshot) statePath() string { return filepath.Join(s.Path, s.stateName()) }

// contentOf returns file from its start.
func (s Snapshot) contentOf(file *stateFile) File {
	if s.Container == nil {
		// Raft goes by the file's size, and takes a missing checksum for a wrong one.
		s.Size, s.CRC = file.size, append([]byte{}, s.CRC...)
	}
	return File{
		Meta: s.Meta, Envelope: s.Key.Payload, Path: file.path,
		Content: io.NewSectionReader(file, 0, file.size), Length: file.size, Closer: file,
	}
}

func (s Snapshot) openState() (*stateFile, error) {
	if s.Problem != nil {
		return nil, s.Problem
	}
	if s.Sealed() {
		file, err := s.openStateFile(nextFile)
		if errors.Is(err, errs.ErrCorrupt) { // it is missing, as it usually is
			return s.openStateFile(ContainerFile)
		}
		return file, err
	}
	file, err := s.openStateFile(s.stateName())
	now, failure := s.readMeta()
	switch {
	case now.Sealed():
		failure = fmt.Errorf("%s has just been encrypted: %w", s.Path, errs.ErrChanged)
	case failure == nil || err != nil:
		return file, err
	}
	if err == nil {
		_ = file.Close() // it was only opened
	}
	return nil, failure
}

// stateFile is a state file whose reads are whole or fail, and never with io.EOF.
type stateFile struct {
	file   vfs.File
	path   string
	size   int64
	closed atomic.Bool
}

func (s Snapshot) openStateFile(name string) (*stateFile, error) {
	file, err := s.openFile(name)
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &stateFile{file: file, path: filepath.Join(s.Path, name), size: size}, nil
}

// ReadAt counts a failed read as damage, since that is how a bad sector shows.
func (f *stateFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	switch {
	case n == len(p):
		return n, nil
	case f.closed.Load():
		return 0, fs.ErrClosed
	case errors.Is(err, io.EOF):
		return 0, corrupt(f.path, offset, "the file has become shorter")
	}
	return 0, corrupt(f.path, offset, fmt.Sprint("it cannot be read: ", err))
}

func (f *stateFile) Close() error {
	if f.closed.Swap(true) {
		return nil
	}
	return f.file.Close()
}
