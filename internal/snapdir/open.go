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

// OpenFile opens the state file, which stays readable if the snapshot is removed. It returns
// the snapshot's Problem, fs.ErrNotExist if it has gone, or errs.ErrChanged if it has been
// encrypted since s was read.
func (s Snapshot) OpenFile() (File, error) {
	if s.Problem != nil {
		return File{}, s.Problem
	}
	if s.Sealed() {
		file, err := s.openState(nextFile)
		if errors.Is(err, errs.ErrCorrupt) { // it is missing, as it usually is
			return s.openState(ContainerFile)
		}
		return file, err
	}
	file, err := s.openState(s.stateName())
	if err == nil && s.Container == nil { // encryption removes that file, and replaces only the other
		return file, nil
	}
	now, failure := s.readMeta()
	if now.Sealed() {
		failure = fmt.Errorf("%s has just been encrypted: %w", s.Path, errs.ErrChanged)
	} else if failure == nil || err != nil {
		return file, err
	}
	if err == nil {
		_ = file.Close() // it was only opened
	}
	return File{}, failure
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
	file, err := s.OpenFile()
	if err != nil {
		return nil, err
	}
	c, err := file.unlock(keys)
	r := newReader(file, c)
	if err == nil && check {
		c.skim, file.Content = true, io.NewSectionReader(file.Content.(io.ReaderAt), 0, file.Length)
		first := newReader(file, c)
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

// openState opens the file of that name as the snapshot's state.
func (s Snapshot) openState(name string) (File, error) {
	file, err := s.openFile(name)
	if err != nil {
		return File{}, err
	}
	size, err := file.Size()
	if err != nil {
		return File{}, errors.Join(err, file.Close())
	}
	if s.Container == nil {
		// Raft goes by the file's size, and takes a missing checksum for a wrong one.
		s.Size, s.CRC = size, append([]byte{}, s.CRC...)
	}
	state := &stateFile{file: file, path: filepath.Join(s.Path, name)}
	return File{
		Meta: s.Meta, Envelope: s.Key.Payload, Path: state.path,
		Content: io.NewSectionReader(state, 0, size), Length: size, Closer: state,
	}, nil
}

// stateFile is a state file whose reads are whole or fail, and never with io.EOF.
type stateFile struct {
	file   vfs.File
	path   string
	closed atomic.Bool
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
