package offline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Destination calls write with the place for a state. If write fails, it may be called again.
type Destination func(write func(io.Writer) error) error

// Extract gives to the state of the newest snapshot, as the program wrote it, and says which that
// is. It does not read a node's log, so that may be in use, damaged or of any format.
func (f Files) Extract(ctx context.Context, keys seal.Wrapper, to Destination) (raft.SnapshotMeta, error) {
	var size counter
	watched := func(total int64, write func(io.Writer) error) error {
		return to(func(out io.Writer) error {
			size = counter{ctx: ctx, out: out, total: total, progress: f.stage("extracting")}
			return write(&size)
		})
	}
	extract := f.extractFromNode
	if f.IsBackup() {
		extract = f.extractFromBackup
	}
	about, err := extract(ctx, keys, watched)
	about.Size = size.done
	return about, err
}

// sized is a Destination that is told the size of the state.
type sized func(size int64, write func(io.Writer) error) error

// counter passes writes on until its context ends.
type counter struct {
	ctx         context.Context
	out         io.Writer
	done, total int64
	progress    Progress
}

func (c *counter) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := c.out.Write(p)
	c.done += int64(n)
	c.progress(c.done, c.total)
	return n, err
}

func (f Files) extractFromNode(_ context.Context, keys seal.Wrapper, to sized) (about raft.SnapshotMeta, err error) {
	if _, err := f.FS.Stat(f.Path); err != nil {
		return about, err
	}
	if f.Snapshots == "" {
		return about, fmt.Errorf("%s is not a backup, so give the node's snapshots with --snapshots DIR", f.Path)
	}
	err = UntilSteady(func() error {
		snapshots, err := (&Source{Files: f}).ownSnapshots()
		if err != nil {
			return err
		}
		if len(snapshots.All) == 0 {
			return fmt.Errorf("%s has no snapshot: have the node take one", snapshots.Dir)
		}
		newest := snapshots.All[0]
		about = newest.SnapshotMeta
		err = to(about.Size, func(out io.Writer) error {
			err := newest.Extract(out, keys)
			if errors.Is(err, fs.ErrNotExist) { // a running node has removed it
				return errs.ErrChanged
			}
			return err
		})
		if errors.Is(err, errs.ErrCorrupt) && len(snapshots.All) > 1 {
			return fmt.Errorf("%w. To extract an older snapshot, move %s away", err, newest.Path)
		}
		return err
	})
	return about, err
}

func (f Files) extractFromBackup(ctx context.Context, keys seal.Wrapper, to sized) (about raft.SnapshotMeta, err error) {
	if f.Snapshots != "" {
		return about, OwnSnapshotError(f.Path)
	}
	file, err := vfs.OpenRegular(f.FS, f.Path)
	if err != nil {
		return about, err
	}
	defer file.Close()
	m, err := readBackup(ctx, io.NewSectionReader(file, 0, math.MaxInt64), func(r *archiveReader, m Manifest) error {
		if m.Snapshot == nil {
			return skipAttempt(r)
		}
		if err := skipEntries(r); err != nil {
			return err
		}
		if err := r.Keys(func(string, []byte) error { return nil }); err != nil {
			return err
		}
		return to(m.Snapshot.Size, func(out io.Writer) error { return unpackState(out, r, m, keys) })
	})
	switch {
	case err != nil:
		return about, fmt.Errorf("%s: %w", f.Path, err)
	case m.Snapshot == nil:
		return about, fmt.Errorf(`%s has no snapshot, only a log: "lowtide dump" shows that`, f.Path)
	}
	return m.Snapshot.SnapshotMeta, nil
}

// unpackState takes r from its state to its end.
func unpackState(out io.Writer, r *archiveReader, m Manifest, keys seal.Wrapper) error {
	copyStored := func(w io.Writer) error {
		if _, err := r.State(w); err != nil {
			return err
		}
		return r.Finish()
	}
	if m.Snapshot.Container == nil {
		return copyStored(out)
	}
	var key *seal.DataKey
	if m.Snapshot.Sealed() {
		unwrapped, err := seal.Unwrap(keys, m.Envelope)
		if err != nil {
			return err
		}
		key = &unwrapped
	}
	stored, w := io.Pipe()
	unpacked := make(chan error)
	go func() {
		err := snapdir.Unpack(out, stored, *m.Snapshot, key)
		if err == nil || errors.Is(err, errs.ErrCorrupt) {
			_, _ = io.Copy(io.Discard, stored) // only the rest of the backup tells damage from a restart
		}
		stored.CloseWithError(err)
		unpacked <- err
	}()
	err := copyStored(w)
	w.CloseWithError(err)
	return cmp.Or(err, <-unpacked)
}

// StateFile returns the Destination that makes a file, which goes to the owner of the path. The file has
// its name only once it is whole and durable, and replaces nothing.
func (f Files) StateFile(file string) Destination {
	return func(write func(io.Writer) error) error {
		fsys, path := vfs.Like(f.FS, f.Path), vfs.Resolve(f.FS, file)
		info, err := fsys.Stat(path)
		switch {
		case f.contains(filepath.Dir(path)):
			return fmt.Errorf("%s is inside the store's directory: give -o a file elsewhere", file)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case info.Dir, info.Special:
			return fmt.Errorf(`%s is not a regular file: give -o the name of one, or "-" for standard output`, file)
		case info.Size > 0:
			return confirm(fsys, path, info.Size, write)
		}
		// The name is fixed, so that a second run removes the plain state that a killed one left.
		partial := path + ".lowtide-partial"
		if err := vfs.Unlink(fsys, partial); err != nil {
			return err
		}
		return writeThrough(fsys, partial, path, write)
	}
}

// confirm accepts a file that is there already if it has just what write gives, as after a run
// that was cut off at its end.
func confirm(fsys vfs.FS, path string, size int64, write func(io.Writer) error) error {
	file, err := fsys.Open(path, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	same := &comparer{file: io.NewSectionReader(file, 0, size)}
	err = write(same)
	if errors.Is(err, errDiffers) || err == nil && same.done != size {
		return fmt.Errorf("%s exists and is not this state, so it is not replaced: remove it, or give -o another name", path)
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path), flushBackupName)
}

var errDiffers = errors.New("it differs")

// comparer takes only what its file has.
type comparer struct {
	file   io.Reader
	done   int64
	buffer bytes.Buffer
}

func (c *comparer) Write(p []byte) (int, error) {
	c.buffer.Reset()
	n, err := c.buffer.ReadFrom(io.LimitReader(c.file, int64(len(p))))
	c.done += n
	if err == nil && !bytes.Equal(p, c.buffer.Bytes()) {
		err = errDiffers
	}
	return int(n), err
}
