package offline

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"
)

// readBackup calls read for each attempt in a backup, up to the one that counts. read
// takes the Reader from its entries to its end.
func readBackup(ctx context.Context, in io.Reader, read func(*archiveReader, Manifest) error) (m Manifest, err error) {
	r, err := NewArchiveReader(cancellable{ctx, in})
	if err != nil {
		return m, err
	}
	for {
		if m, err = r.Manifest(); err == nil {
			err = read(r, m)
		}
		if !errors.Is(err, errRestart) {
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
	return readBackup(ctx, in, func(r *archiveReader, _ Manifest) error {
		if err := r.Entries(func([]*raft.Log, []time.Time) error { return nil }); err != nil {
			return err
		}
		return skipFromKeys(r)
	})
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
