package snapdir

import (
	"bufio"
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

// plainChunk is how much of a plain file is read at a time.
const plainChunk = 256 << 10

// Progress hears how many of a snapshot's bytes of state have been dealt with.
type Progress func(done, total int64)

// Reader yields a snapshot's state. It holds the file open, so it outlasts the
// snapshot's removal. Close may be called twice, and beside Read.
type Reader struct {
	// Size is the length of the state.
	Size int64

	state io.Reader
	file  *stateFile
}

// Open returns a Reader, or the snapshot's Problem. keys may be nil unless the
// snapshot is sealed. It first holds the whole file to its checksums, because a state
// machine may take a failed Read for the end of the state.
func (s Snapshot) Open(keys seal.Wrapper) (*Reader, error) {
	r, err := s.openAgain(keys)
	if err != nil {
		return nil, err
	}
	if err := s.checkSums(context.Background(), r.file, func(_, _ int64) {}); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// openAgain is Open without that check, for a snapshot that has just passed it.
func (s Snapshot) openAgain(keys seal.Wrapper) (*Reader, error) {
	key, err := s.DataKey(keys)
	if err != nil {
		return nil, err
	}
	file, err := s.openState()
	if err != nil {
		return nil, err
	}
	r := &Reader{Size: s.Size, file: file}
	if s.Container != nil {
		r.state, err = newContainerReader(file, s.Meta, key)
	} else {
		// Raft ignores the size in meta.json, and the checksum vouches for the file's.
		r.Size = file.size
		r.state = bufio.NewReaderSize(io.NewSectionReader(file, 0, file.size), int(min(file.size, plainChunk)))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.file.closed.Load() {
		return 0, fs.ErrClosed
	}
	return r.state.Read(p)
}

// Close releases the file.
func (r *Reader) Close() error { return r.file.Close() }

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

// Check reads the whole snapshot once, and returns the first thing wrong with it.
// With nil keys a sealed snapshot is held to its checksums, which finds any accident.
// With keys it is authenticated too. If it has been removed, that is fs.ErrNotExist.
func (s Snapshot) Check(ctx context.Context, keys seal.Wrapper, progress Progress) error {
	var key *seal.DataKey
	err := s.Problem
	if keys != nil {
		key, err = s.DataKey(keys)
	}
	if err != nil {
		return err
	}
	file, err := s.openState()
	if err != nil {
		return err
	}
	defer file.Close()
	if s.Container == nil {
		return s.checkSums(ctx, file, progress)
	}
	r, err := newContainerReader(file, s.Meta, key)
	for err == nil {
		var l *lane
		l, err = r.next()
		if err == nil {
			progress(l.position+int64(l.length), s.Size)
			err = ctx.Err()
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// OpenStored returns the state file as it is stored, and its length. Nothing is checked,
// so the caller passes what it reads through a Checker. The file stays readable if the
// snapshot is removed.
func (s Snapshot) OpenStored() (io.ReadCloser, int64, error) {
	if s.Problem != nil {
		return nil, 0, s.Problem
	}
	file, err := s.openState()
	if err != nil {
		return nil, 0, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, 0, file.size), file}, file.size, nil
}

// checkSums holds the file to its checksums, and neither decrypts nor decompresses it.
func (s Snapshot) checkSums(ctx context.Context, file *stateFile, progress Progress) error {
	if s.Container == nil && s.CRC == nil {
		s.CRC = []byte{} // on the disk a missing checksum is a wrong one
	}
	checker, buffer := NewChecker(s.Meta), make([]byte, min(file.size, plainChunk))
	for done := int64(0); done < file.size && checker.err == nil; {
		chunk := buffer[:min(file.size-done, plainChunk)]
		if _, err := file.ReadAt(chunk, done); err != nil {
			return err
		}
		checker.add(chunk)
		done += int64(len(chunk))
		progress(done, file.size)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	if _, err := checker.Finish(); err != nil {
		return file.damage(checker.offset, err.Error())
	}
	return nil
}

// stateFile is a state file whose reads are whole or fail, and never with io.EOF.
type stateFile struct {
	file   vfs.File
	path   string
	size   int64
	closed atomic.Bool
}

func (s Snapshot) openState() (*stateFile, error) {
	file, err := s.openStateFile()
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &stateFile{file: file, path: filepath.Join(s.Path, s.stateName()), size: size}, nil
}

// openStateFile gives errs.ErrChanged if the snapshot has been encrypted since s was read.
func (s Snapshot) openStateFile() (vfs.File, error) {
	if s.Sealed() {
		file, err := s.fs.Open(filepath.Join(s.Path, nextFile), vfs.Read)
		if !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
		return s.openFile(ContainerFile)
	}
	file, err := s.openFile(s.stateName())
	if s.planned {
		return file, err
	}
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

// ReadAt counts a failed read as damage, since that is how a bad sector shows.
func (f *stateFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	switch {
	case n == len(p):
		return n, nil
	case f.closed.Load():
		return 0, fs.ErrClosed
	case errors.Is(err, io.EOF):
		return 0, f.damage(offset, "the file has become shorter")
	}
	return 0, f.damage(offset, fmt.Sprint("it cannot be read: ", err))
}

func (f *stateFile) Close() error {
	if f.closed.Swap(true) {
		return nil
	}
	return f.file.Close()
}

func (f *stateFile) damage(offset int64, why string) error { return corrupt(f.path, offset, why) }
