package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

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
	return readBackup(ctx, in, func(r *archiveReader, _ Manifest) error { return r.Finish(checkSums) })
}

// backupSource returns the Source of the attempt that r is at. It reads the backup as it arrives:
// the entries once, and then the keys of the same store once.
func backupSource(r *archiveReader) *Source {
	s := &Source{eachEntry: r.Entries, eachKey: r.storeKeys}
	s.describe(r.manifest)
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
	_, err := newArchiveReader(bytes.NewReader(f.head()))
	return !errors.Is(err, ErrNotBackup)
}

// head returns as many of the first bytes of the file at the path as tell its kind, or nil if it cannot be read.
func (f Files) head() []byte {
	head, err := vfs.ReadStart(f.FS, f.Path, int64(archiveHeaderSize))
	if err != nil {
		return nil
	}
	return head
}

// CheckBackupIsAlone refuses a stable store or snapshots beside the backup at the path.
func (f Files) CheckBackupIsAlone() error {
	switch {
	case f.Snapshots != "":
		return fmt.Errorf("%s is a backup, which has its own snapshot: leave --snapshots out", f.Path)
	case f.Stable != "":
		return fmt.Errorf("%s is a backup, which has its own term: leave --stable out", f.Path)
	}
	return nil
}

// loadBackup checks all of the file first, since only its end shows which attempt counts. On the way
// it notes where that attempt's entries and keys start.
func loadBackup(ctx context.Context, s *Source) error {
	if err := s.CheckBackupIsAlone(); err != nil {
		return err
	}
	file, err := vfs.OpenRegular(s.FS, s.Path)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, file)
	fork := func(r archiveReader) *archiveReader { // which goes on from where r is
		r.in = cancellable{ctx, io.NewSectionReader(file, r.read, math.MaxInt64-r.read)}
		r.buffer, r.unread = nil, bytes.Clone(r.unread)
		return &r
	}
	var atEntries, atKeys *archiveReader
	m, err := readBackup(ctx, io.NewSectionReader(file, 0, math.MaxInt64), func(r *archiveReader, _ Manifest) error {
		atEntries = fork(*r)
		terms, err := backupSource(r).termsWithin(WholeLog)
		if err != nil {
			return err
		}
		atKeys, s.terms = fork(*r), terms
		return r.Finish(checkSums)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	s.describe(m)
	s.eachKey = func(visit keyVisitor) error { return fork(*atKeys).Keys(visit) }
	s.eachEntry = func(from uint64, visit func(Entry) error) error { return fork(*atEntries).Entries(from, visit) }
	return nil
}
