package offline

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	// A store keeps the slots of its active segment in memory, so these are small.
	segmentSize = 16 << 20
	// Entries that were stored within sameAge all count as stored when the last of them was.
	sameAge = time.Second
	// keyBytes is how much of the stable keys is gathered before it is written.
	keyBytes = 1 << 20
)

// Restored describes the node that Restore made.
type Restored struct {
	Manifest
	// Founding is the new membership entry, which follows the last entry that was kept.
	Founding *raft.Log
}

// Restore makes the first node of a new cluster in dir. After an error, dir is as it was.
func Restore(ctx context.Context, fsys vfs.FS, in io.Reader, dir string, target Target) (restored Restored, err error) {
	if err := target.validate(); err != nil {
		return restored, err
	}
	if dir == "" {
		return restored, errors.New("the directory's name is empty")
	}
	s, err := claim(fsys, dir)
	if err != nil {
		return restored, err
	}
	restored.Manifest, err = readBackup(ctx, in, func(r *archiveReader, m Manifest) (err error) {
		restored.Founding, err = fill(s, r, m, target)
		return err
	})
	if err == nil {
		_, err = s.swap.Commit("")
	}
	if err != nil {
		return restored, errors.Join(err, s.abandon())
	}
	return restored, s.release()
}

// fill writes one attempt of the backup to the site.
func fill(s *destination, r *archiveReader, m Manifest, target Target) (founding *raft.Log, err error) {
	swap, err := s.begin()
	if err != nil {
		return nil, err
	}
	if free, err := s.fs.Free(s.snapshots); err == nil && free < m.StateSize {
		return nil, fmt.Errorf("%w: the snapshot needs %d bytes in %s, which has %d", vfs.ErrNoSpace, m.StateSize, filepath.Dir(s.snapshots), free)
	}
	store, err := private.NewCopy(swap.Copy, lowtide.Options{SegmentSize: segmentSize}, private.Env{FS: swap.FS, Manual: true})
	if err != nil {
		return nil, err
	}
	founding, err = fillStore(store, r, m, target)
	if err := errors.Join(err, store.Close()); err != nil {
		return nil, err
	}
	if m.Snapshot == nil {
		return founding, r.Finish()
	}
	if err := s.note(m.Snapshot.ID); err != nil {
		return nil, err
	}
	return founding, snapdir.Import(s.fs, s.snapshots, *m.Snapshot, m.Envelope, func(file io.Writer) (snapdir.Meta, error) {
		meta, err := r.State(file)
		if err != nil {
			return meta, err
		}
		return meta, r.Finish()
	})
}

func fillStore(store *private.Store, r *archiveReader, m Manifest, target Target) (*raft.Log, error) {
	if err := store.Adopt(m.Flags, m.Ring); err != nil {
		return nil, err
	}
	_, term := m.Base()
	last, term := m.Last(), max(term, m.Term)
	var first time.Time
	err := r.Entries(func(batch []*raft.Log, stored []time.Time) error {
		if batch[0].Index == m.First {
			first = stored[0]
		}
		kept := 0
		for i, entry := range batch {
			if term = max(term, entry.Term); target.passes(entry, stored[i]) {
				last = min(last, entry.Index-1)
			} else if entry.Index <= last {
				kept++
			}
		}
		return appendAll(store, batch[:kept], stored, m.Commit)
	})
	if err != nil {
		return nil, err
	}
	if refusal := target.checkWithin(m, last, first); refusal != nil {
		return nil, cmp.Or(skipFromKeys(r), refusal) // a later attempt may have the point
	}
	founding := target.founding(last, term)
	if err := store.AppendAt([]*raft.Log{founding}, founding.AppendedAt); err != nil {
		return nil, err
	}
	return founding, copyKeys(store, r, founding.Term)
}

// checkWithin refuses a point that the backup does not have. last is the entry before the
// first one that passes it, and first the time of the backup's first entry, if any.
func (t Target) checkWithin(m Manifest, last uint64, first time.Time) error {
	base, _ := m.Base()
	if t.ToIndex > m.Last() {
		return fmt.Errorf("the backup ends at index %d, before %s", m.Last(), t.point())
	}
	earliest := max(base, 1)
	if last >= earliest && (t.ToIndex == 0 || t.ToIndex >= earliest) && (last >= m.First || t.takenBy(m.Snapshot.ID)) {
		return nil
	}
	when := ""
	if m.First == earliest {
		when = ", of " + first.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Errorf("%s is too far back: this backup goes back to index %d%s. For more, use an older one", t.point(), earliest, when)
}

// appendAll stores entries with their ages, in as few writes as sameAge allows.
func appendAll(store *private.Store, entries []*raft.Log, stored []time.Time, commit uint64) error {
	for len(entries) > 0 {
		n, limit := 1, stored[0].Add(sameAge)
		for n < len(entries) && !stored[n].After(limit) {
			n++
		}
		store.Journal.StageCommitIndex(min(commit, entries[n-1].Index))
		if err := store.AppendAt(entries[:n], stored[n-1]); err != nil {
			return err
		}
		entries, stored = entries[n:], stored[n:]
	}
	store.Journal.SaveIndexes()
	return nil
}

func copyKeys(store *private.Store, r *archiveReader, term uint64) error {
	pairs, size := map[string][]byte{TermKey: binary.BigEndian.AppendUint64(nil, term)}, 0
	err := r.Keys(func(key string, value []byte) error {
		if pairs[key], size = value, size+format.ValueHeaderSize+len(key)+len(value); size < keyBytes {
			return nil
		}
		defer clear(pairs)
		size = 0
		return store.SetKeys(pairs)
	})
	if err != nil {
		return err
	}
	return store.SetKeys(pairs)
}
