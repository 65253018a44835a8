package offline

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// copyTo makes a store at path with all but the Ending. Done is then the number of its entries.
// The caller goes on with finish, and defers abort first.
func (b *Build) copyTo(ctx context.Context, fsys vfs.FS, path string) error {
	b.enter(Copying)
	out, err := b.To.create(fsys, path, b)
	if err != nil {
		return err
	}
	b.out = writeBehind(out)
	for batch, err := range b.From.batches(b.Keep, b.Until) {
		if err != nil {
			return err
		}
		b.take(batch)
		if err := cmp.Or(ctx.Err(), b.out.append(batch)); err != nil {
			return err
		}
	}
	if b.Done != b.Entries && !b.Until.goesBack() {
		return fmt.Errorf("the source had %d entries and gave %d", b.Entries, b.Done)
	}
	return nil
}

// take edits a batch and counts it. It moves raft's keys to the last batch, since a vote is two of them.
func (b *Build) take(batch *batch) {
	for i := range batch.entries {
		entry := &batch.entries[i]
		if data, found := b.Edits[entry.Index]; found {
			entry.Data = data
		}
		b.last.commit = min(b.From.Commit, entry.Index)
	}
	batch.commit = b.last.commit
	for key, value := range batch.keys {
		if format.IsRaftKey(key) {
			b.last.addKey(key, value)
			delete(batch.keys, key)
		}
	}
	b.written.addBatch(batch) // here, since the goroutine that writes is the busier
	b.advance(b.Done + uint64(len(batch.entries)))
}

// finish writes the Ending and raft's keys, and closes the copy.
func (b *Build) finish() error {
	end, last := b.Ending, new(b.last)
	if end.Added != nil {
		last.addEntry(end.Added, end.Added.AppendedAt)
	}
	if format.Number(last.keys[format.TermKey]) < end.Term {
		last.addKey(format.TermKey, binary.BigEndian.AppendUint64(nil, end.Term))
	}
	if end.Candidate != "" {
		last.addKey(format.VoteCandidateKey, []byte(end.Candidate))
	}
	b.written.addBatch(last)
	if err := b.out.append(last); err != nil {
		return err
	}
	out := b.out
	b.out = nil
	return out.finish()
}

// abort closes a copy that is not finished, and removes one that prepare has begun and that is not
// swapped in. It adds any failure to err.
func (b *Build) abort(err *error) {
	if b.out != nil {
		*err = errors.Join(*err, b.out.Close())
	}
	if b.swap != nil {
		*err = errors.Join(*err, b.swap.Abort())
	}
}
