package snapdir

import (
	"context"
	"fmt"
	"io"

	"github.com/lowtide/lowtide/internal/seal"
)

// File is a snapshot's state file as it is stored, on a disk or in a backup. It can be read once,
// by Copy, Check or Extract. Each finds damage only as it gets there, so after an error its
// output is of no use.
type File struct {
	// Meta may lack the CRC of raft's layout.
	Meta
	// Envelope is the wrapped data key of a sealed snapshot.
	Envelope []byte
	// Path is what errors call the file.
	Path string
	// Content yields Length bytes. Its errors are passed on as they are.
	Content io.Reader
	Length  int64
	io.Closer
}

// Progress hears how many bytes of a file have been read.
type Progress = func(done, total int64)

// Watched returns f with reads that are told to progress, and fail once ctx has ended.
func (f File) Watched(ctx context.Context, progress Progress) File {
	f.Content = &watched{ctx: ctx, in: f.Content, progress: progress, total: f.Length}
	return f
}

type watched struct {
	ctx         context.Context
	in          io.Reader
	progress    Progress
	done, total int64
}

func (w *watched) Read(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.in.Read(p)
	w.done += int64(n)
	w.progress(w.done, w.total)
	return n, err
}

// Copy writes the file to out as it is, and holds it to its checksums. It needs no key, and returns
// the complete description.
func (f File) Copy(out io.Writer) (Meta, error) {
	f.Content = io.TeeReader(f.Content, out)
	r := newReader(f, codec{Container: f.Container, skim: true})
	_, err := r.WriteTo(io.Discard)
	return r.file.Meta, err
}

// Check returns the first thing that is wrong with the file. With nil keys a sealed one is held
// to its checksums, which finds any accident. With keys it is authenticated too.
func (f File) Check(keys seal.Wrapper) (err error) {
	if keys == nil {
		_, err = newReader(f, codec{Container: f.Container}).WriteTo(io.Discard)
	} else {
		_, err = f.Extract(io.Discard, keys)
	}
	return err
}

// Extract writes the state to out, and returns its size. keys may be nil unless the file is sealed.
func (f File) Extract(out io.Writer, keys seal.Wrapper) (int64, error) {
	c, err := f.unlock(keys)
	if err != nil {
		return 0, err
	}
	return newReader(f, c).WriteTo(out)
}

func (f File) unlock(keys seal.Wrapper) (codec, error) {
	if !f.Sealed() {
		return newCodec(f.Meta, nil), nil
	}
	key, err := seal.Unwrap(keys, f.Envelope)
	if err != nil {
		return codec{}, fmt.Errorf("%s: %w", f.Path, err)
	}
	return newCodec(f.Meta, &key), nil
}
