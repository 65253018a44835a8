package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/vfs"
)

// readBackup calls read for each attempt in a backup, up to the one that counts. read
// takes the Reader from its entries to its end.
func readBackup(ctx context.Context, in io.Reader, read func(*archiveReader, Manifest) error) (m Manifest, err error) {
	r, err := newArchiveReader(cancellable{ctx, in})
	if err != nil {
		return m, err
	}
	for {
		m, err = r.Manifest()
		if err == nil {
			err = read(r, m)
		}
		if !errors.Is(err, errRestart) {
			m.plain = r.manifest.plain
			return m, err
		}
	}
}

type cancellable struct {
	ctx context.Context
	in  io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.in.Read(p)
}

// VerifyBackup reads a whole backup, checks all that a restore would, and says what it holds.
func VerifyBackup(ctx context.Context, in io.Reader) (Manifest, error) {
	return readBackup(ctx, in, func(r *archiveReader, _ Manifest) error { return skipAttempt(r) })
}

func skipAttempt(r *archiveReader) error {
	if err := skipEntries(r); err != nil {
		return err
	}
	return skipFromKeys(r)
}

func skipEntries(r *archiveReader) error {
	return r.Entries(func(*raft.Log, time.Time) error { return nil })
}

func skipFromKeys(r *archiveReader) error {
	if err := r.Keys(func(string, []byte) error { return nil }); err != nil {
		return err
	}
	if _, err := r.State(io.Discard); err != nil {
		return err
	}
	return r.Finish()
}

// backupSource returns the Source of the attempt that m describes.
func backupSource(m Manifest, r reader) *Source {
	src := &Source{Format: BackupFormat, Entries: m.Entries, Flags: m.Flags, KeyRing: m.KeyRing, reader: r, manifest: &m}
	src.Commit = m.Commit
	if m.Entries > 0 {
		src.Bounds = Range{First: m.First, Last: m.Last()}
	}
	return src
}

// backupStream reads a backup as it arrives: the entries once, and then the keys once.
type backupStream struct{ *archiveReader }

func (r backupStream) Walk(within Range, visit func(Entry) error) error {
	return r.Entries(func(entry *raft.Log, stored time.Time) error {
		if entry.Index < within.First {
			return nil
		}
		return visit(Entry{Log: entry, Stored: stored})
	})
}

func (r backupStream) EachKey(visit func(key string, value []byte) error) error { return r.Keys(visit) }

// IsBackup reports whether the path is a file that starts as a backup does, damaged or not.
func (f Files) IsBackup() bool {
	file, err := vfs.OpenRegular(f.FS, f.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = newArchiveReader(io.NewSectionReader(file, 0, 4096))
	return !errors.Is(err, ErrNotBackup)
}

// recognize describes the file at the path, if it is of a kind that is often given in a backup's place.
func (f Files) recognize() string {
	file, err := vfs.OpenRegular(f.FS, f.Path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, err := io.ReadAll(io.NewSectionReader(file, 0, int64(archiveHeaderSize)))
	if err != nil {
		return ""
	}
	return recognize(head)
}

// openBackup checks all of the file first, since only its end shows which attempt counts.
func (f Files) openBackup(ctx context.Context) (*Source, error) {
	file, err := vfs.OpenRegular(f.FS, f.Path)
	if err != nil {
		return nil, err
	}
	r := backupFile{ctx: ctx, file: file}
	m, err := readBackup(ctx, r.fromStart(), func(attempt *archiveReader, _ Manifest) error {
		r.attempt = attempt.read
		return skipAttempt(attempt)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.Path, err), file.Close())
	}
	src := backupSource(m, r)
	src.closers = []io.Closer{file}
	return src, nil
}

// backupFile reads a backup from its start at each call.
type backupFile struct {
	ctx     context.Context
	file    io.ReaderAt
	attempt int64 // how much has been read once the manifest that counts has
}

func (f backupFile) fromStart() io.Reader { return io.NewSectionReader(f.file, 0, math.MaxInt64) }

func (f backupFile) stream(read func(backupStream) error) error {
	_, err := readBackup(f.ctx, f.fromStart(), func(r *archiveReader, _ Manifest) error {
		if r.read != f.attempt {
			return skipAttempt(r)
		}
		return read(backupStream{r})
	})
	return err
}

func (f backupFile) Walk(within Range, visit func(Entry) error) error {
	return f.stream(func(r backupStream) error { return r.Walk(within, visit) })
}

func (f backupFile) EachKey(visit func(key string, value []byte) error) error {
	return f.stream(func(r backupStream) error {
		if err := skipEntries(r.archiveReader); err != nil {
			return err
		}
		return r.EachKey(visit)
	})
}
