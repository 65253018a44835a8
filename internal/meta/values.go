package meta

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// What can be wrong with a file.
const (
	missing  = "the file is missing"
	cutShort = "the file is cut short"
	badHead  = "a key does not check out"
	badValue = "a value does not check out"
)

// ValuesFile says which values file is meant, and how much of it. It is a run of records,
// each a key with its value, and the last one for a key counts. With a zero ValuesRef it is
// empty, and need not exist.
type ValuesFile struct {
	FS    vfs.FS
	Dir   string
	Store uint64 // the store's ID
	format.ValuesRef
}

// Path is the file's path.
func (f ValuesFile) Path() string { return filepath.Join(f.Dir, f.Name()) }

// other is the file with the other name: the next generation, still empty. What
// is found at its path is left over from the one before, or from a crash.
func (f ValuesFile) other() ValuesFile {
	f.ValuesRef = format.ValuesRef{Generation: f.Generation + 1}
	return f
}

func (f ValuesFile) open(mode vfs.Mode) (vfs.File, error) {
	file, err := f.FS.Open(f.Path(), mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corrupt(f.Path(), 0, missing)
	}
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err == nil && size < f.Length {
		err = errs.Corrupt(f.Path(), size, cutShort)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// readAhead is how much a reader that goes through the file asks for at once.
const readAhead = 4 * format.MaxValueHead

// reader reads records through a buffer.
type reader struct {
	ValuesFile
	file  vfs.File
	ahead int64
	buf   []byte
	start int64 // of buf in the file
}

// read runs use with a reader of the file, unless the file is empty.
func (f ValuesFile) read(ahead int64, use func(*reader) error) error {
	if f.Length == 0 {
		return nil
	}
	file, err := f.open(vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(&reader{ValuesFile: f, file: file, ahead: ahead})
}

// bytes returns n bytes at offset, or as many as lie within the length. They are
// valid until the next call.
func (r *reader) bytes(offset, n int64) ([]byte, error) {
	n = min(n, r.Length-offset)
	if offset < r.start || offset+n > r.start+int64(len(r.buf)) {
		size := min(max(n, r.ahead), r.Length-offset)
		if int64(cap(r.buf)) < size {
			r.buf = make([]byte, size)
		}
		got, err := r.file.ReadAt(r.buf[:size], offset)
		r.buf, r.start = r.buf[:got], offset
		if int64(got) < size {
			if errors.Is(err, io.EOF) {
				err = errs.Corrupt(r.Path(), offset+int64(got), cutShort)
			}
			return nil, err
		}
	}
	return r.buf[offset-r.start:][:n:n], nil
}

// head reads the head of the record at offset, which has at most limit bytes. It
// gives format.ErrInvalid if there is none.
func (r *reader) head(offset, limit int64) (format.ValueHead, error) {
	b, err := r.bytes(offset, limit)
	if err != nil {
		return format.ValueHead{}, err
	}
	head, err := format.DecodeValueHead(b, r.Seed(r.Store, offset))
	if err == nil && head.Size() > r.Length-offset {
		err = format.ErrInvalid
	}
	return head, err
}

// value reads the value of the record at offset, which is valid until the next
// call. It gives format.ErrInvalid if that does not check out.
func (r *reader) value(offset int64, head format.ValueHead) ([]byte, error) {
	value, err := r.bytes(offset+head.ValueOffset(), head.Length)
	if err == nil && !head.Matches(value) {
		return nil, format.ErrInvalid
	}
	return value, err
}

// blame turns format.ErrInvalid into the damage that it means.
func (f ValuesFile) blame(err error, offset int64, problem string) error {
	if errors.Is(err, format.ErrInvalid) {
		return errs.Corrupt(f.Path(), offset, problem)
	}
	return err
}

// scan visits the head of every record, live or dead, in order.
func (f ValuesFile) scan(visit func(r *reader, offset int64, head format.ValueHead) error) error {
	return f.read(readAhead, func(r *reader) error {
		for offset := int64(0); offset < f.Length; {
			head, err := r.head(offset, format.MaxValueHead)
			if err != nil {
				return f.blame(err, offset, badHead)
			}
			if err := visit(r, offset, head); err != nil {
				return err
			}
			offset += head.Size()
		}
		return nil
	})
}
