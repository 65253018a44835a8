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
	return r.Finish(checkSums)
}

// backupSource returns the Source of the attempt that r is at. It reads the backup as it arrives:
// the entries once, and then the keys of the same store once.
func backupSource(r *archiveReader) *Source {
	s := new(Source)
	s.describe(r.manifest)
	s.eachKey = r.storeKeys
	s.eachEntry = func(from uint64, visit func(Entry) error) error {
		return r.Entries(func(entry *raft.Log, stored time.Time) error {
			if entry.Index < from {
				return nil
			}
			return visit(Entry{Log: entry, Stored: stored})
		})
	}
	return s
}

// stableSource returns the Source of a stable store that lay apart, which follows that of backupSource.
func stableSource(r *archiveReader) *Source {
	return &Source{Format: BackupFormat, Flags: r.manifest.StableFlags, KeyRing: r.manifest.StableRing, eachKey: r.storeKeys}
}

func (s *Source) describe(m Manifest) {
	s.Format, s.manifest, s.Entries, s.Commit, s.Flags, s.KeyRing = BackupFormat, &m, m.Entries, m.Commit, m.Flags, m.KeyRing
	if m.Entries > 0 {
		s.Bounds = Range{First: m.First, Last: m.Last()}
	}
}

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

// loadBackup checks all of the file first, since only its end shows which attempt counts. Each
// walk then reads it from its start.
func loadBackup(ctx context.Context, s *Source) error {
	file, err := vfs.OpenRegular(s.FS, s.Path)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, file)
	var counts int64 // how much has been read once the manifest that counts has
	m, err := readBackup(ctx, io.NewSectionReader(file, 0, math.MaxInt64), func(r *archiveReader, _ Manifest) error {
		counts = r.read
		return skipAttempt(r)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	again := func(read func(*archiveReader) error) error {
		_, err := readBackup(ctx, io.NewSectionReader(file, 0, math.MaxInt64), func(r *archiveReader, _ Manifest) error {
			if r.read != counts {
				return skipAttempt(r)
			}
			return read(r)
		})
		return err
	}
	s.describe(m)
	s.eachEntry = func(from uint64, visit func(Entry) error) error {
		return again(func(r *archiveReader) error { return backupSource(r).eachEntry(from, visit) })
	}
	s.eachKey = func(visit keyVisitor) error {
		return again(func(r *archiveReader) error {
			if err := skipEntries(r); err != nil {
				return err
			}
			return r.Keys(visit)
		})
	}
	return nil
}
