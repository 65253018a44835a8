package offline

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Build is one copy of a Source. It goes through four stages:
//
//  1. Checking: the copy has room.
//  2. Copying: the entries within Keep pass through Edit into a new store beside the path.
//     The Ending follows them, and then the stable keys.
//  3. Comparing: the copy is opened afresh, and all of it is compared with what it was given.
//  4. The swap puts it at the path, and keeps the old one.
//
// Until the swap, nothing at the path is touched.
type Build struct {
	From *Source
	To   Output
	// Keep is the cut: the range of the entries to copy.
	Keep Range
	// Edit, if set, sees each of those entries. It may change one, or leave it out.
	Edit func(Entry) (keep bool, err error)
	// Look, if set, sees each entry that Measure reads.
	Look func(Entry)
	// End, if set, is called after the last entry, with the highest term that Edit was shown.
	End func(term uint64) (Ending, error)
	// Entries that were stored within Grain all count as stored when the last of them was.
	Grain time.Duration

	// Holds and Marks are the new store's. History, if set, is its history from before the kept entries.
	Holds   []format.Hold
	Marks   format.Marks
	History *confdb.History

	// Footing, if set, makes the comparison also judge whether a node would start on the copy.
	Footing *Footing

	// Suffix is what the name of the old store gains. With none, the path must be vacant.
	Suffix string
	// BeforeSwap, if set, runs once the copy is known to be good.
	BeforeSwap func() error

	// Status starts with the number of entries within Keep and the room that they need, which
	// Measure can find. Report, if set, is given it at each stage and about once a megabyte.
	Status
	Report func(Status)
}

// Ending is how a copy ends.
type Ending struct {
	// Added, if set, is an entry to follow the kept ones.
	Added *raft.Log
	// Term is the least that the node's term may be.
	Term uint64
	// Candidate, if set, replaces that of the vote.
	Candidate string
}

// Stage is a part of a Build.
type Stage string

// The stages, in order.
const (
	Checking  Stage = "checking"
	Copying   Stage = "copying"
	Comparing Stage = "comparing"
	Finished  Stage = "finished"
)

// Status says how far a Build is. migrate.Progress describes the fields.
type Status struct {
	Stage                  Stage
	Done                   uint64
	FirstIndex, LastIndex  uint64
	Entries                uint64
	Keys                   int
	NeededBytes, FreeBytes int64
	Kept                   string
}

// Output is a kind of store to copy into.
type Output interface {
	// room is the most that an entry with so many bytes of data takes.
	room(data int) int64
	// slack is what the store takes besides, when its contents take so much and its largest
	// entry has so many bytes.
	slack(contents, largest int64) int64
	create(fsys vfs.FS, path string, b *Build) (writer, error)
	open(ctx context.Context, fsys vfs.FS, path string) (*Source, error)
}

// writer fills a new store. One of finish and Close ends it, and what finish leaves needs only
// the swap's flush.
type writer interface {
	append(*batch) error
	setKeys(map[string][]byte) error
	finish() error
	io.Closer
}

// Measure sets the status to what a copy of all of the source holds and needs. It reads the
// entries if readAll is set, or if nothing else tells their size.
func (b *Build) Measure(ctx context.Context, readAll bool) error {
	src, largest := b.From, b.From.largest
	b.Entries = src.Entries
	b.enter(Checking)
	if largest > 0 && !readAll {
		b.FirstIndex, b.LastIndex, b.Done = src.Bounds.First, src.Bounds.Last, src.Entries
		b.NeededBytes = src.size + int64(src.Entries)*b.To.room(0)
	} else {
		largest = 0
		err := b.walk(ctx, src, WholeLog, func(entry Entry) error {
			if b.Done == 1 {
				b.FirstIndex = entry.Index
			}
			b.LastIndex, largest = entry.Index, max(largest, int64(dataSize(entry.Log)))
			b.NeededBytes += b.To.room(dataSize(entry.Log))
			if b.Look != nil {
				b.Look(entry)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	err := src.eachKey(func(key string, value []byte) error {
		const copies = 2 // bolt's branch pages repeat keys
		b.Keys++
		b.NeededBytes += copies * b.To.room(len(key)+len(value))
		return nil
	})
	b.Entries = b.Done
	b.NeededBytes += b.To.slack(b.NeededBytes, largest)
	return err
}

// Rehearse does all of Run that writes nothing.
func (b *Build) Rehearse(fsys vfs.FS, path string) error {
	err := b.check(fsys, path)
	if err == nil {
		b.enter(Finished)
	}
	return err
}

// Run replaces what is at path with the copy. The caller has the path's lock, through From.
func (b *Build) Run(ctx context.Context, fsys vfs.FS, path string) (err error) {
	s, err := storedir.BeginSwap(fsys, path) // before the check, since it frees the room of an earlier attempt
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Abort()) }()
	if err := b.fill(ctx, s); err != nil {
		return err
	}
	if b.BeforeSwap != nil {
		if err := b.BeforeSwap(); err != nil {
			return err
		}
	}
	s.Source = b.From
	if b.From.LastCheck != nil {
		s.LastCheck = b.From.LastCheck
	}
	b.Kept, err = s.Commit(b.Suffix)
	if err == nil {
		b.enter(Finished)
	}
	return err
}

// fill is Run up to the swap.
func (b *Build) fill(ctx context.Context, s *storedir.Swap) error {
	if err := b.check(s.FS, s.Path); err != nil {
		return err
	}
	b.enter(Copying)
	w, err := b.To.create(s.FS, s.Copy, b)
	if err != nil {
		return err
	}
	written, err := b.copyTo(ctx, w)
	if err != nil {
		return errors.Join(err, w.Close())
	}
	if err := w.finish(); err != nil {
		return err
	}
	return b.compare(ctx, s.FS, s.Copy, written)
}

// copyTo gives w the entries and the keys, and returns their digest.
func (b *Build) copyTo(ctx context.Context, w writer) (*digest, error) {
	written := &digest{seed: maphash.MakeSeed()}
	ending, err := b.copyEntries(ctx, w, written)
	if err != nil {
		return nil, err
	}
	return written, b.copyKeys(w, written, ending)
}

func (b *Build) check(fsys vfs.FS, path string) (err error) {
	b.Stage = Checking
	if b.Suffix != "" {
		if b.Kept, err = storedir.KeptName(fsys, path, b.Suffix); err != nil {
			return err
		}
	}
	if b.FreeBytes, err = freeBytes(fsys, filepath.Dir(path)); err != nil {
		return err
	}
	b.report()
	if b.FreeBytes >= 0 && b.NeededBytes > b.FreeBytes { // where that is unknown, the copy fails cleanly
		return fmt.Errorf("%w: a copy of %s needs %d MiB beside it, and %d MiB are free",
			vfs.ErrNoSpace, path, b.NeededBytes>>20+1, b.FreeBytes>>20)
	}
	return nil
}

func (b *Build) copyEntries(ctx context.Context, w writer, written *digest) (ending Ending, err error) {
	batches := startBatcher(b.From, b.Grain, w.append)
	defer func() { _ = batches.stop() }() // also if Report or a caller's store panics

	var term uint64
	err = b.walk(ctx, b.From, b.Keep, func(entry Entry) error {
		term = max(term, entry.Term)
		if b.Edit != nil {
			keep, err := b.Edit(entry)
			if !keep || err != nil {
				return err
			}
		}
		written.addEntry(entry.Log) // here, since the writer is the busier of the two goroutines
		return batches.add(entry)
	})
	if err == nil && b.Done != b.Entries {
		err = fmt.Errorf("the source had %d entries and gave %d", b.Entries, b.Done)
	}
	if err == nil && b.End != nil {
		ending, err = b.End(term)
	}
	if err == nil && ending.Added != nil {
		written.addEntry(ending.Added)
		err = batches.addNew(ending.Added)
	}
	if err == nil {
		err = batches.flush()
	}
	return ending, cmp.Or(err, batches.stop())
}

// copyKeys copies the stable keys about a megabyte at a time, and changes raft's as ending says.
// Raft's own go last and together, since a vote is two of them.
func (b *Build) copyKeys(w writer, written *digest, ending Ending) error {
	set := func(keys map[string][]byte) error {
		for key, value := range keys {
			written.addKey(key, value)
		}
		return w.setKeys(keys)
	}
	rafts, pending, size := map[string][]byte{}, map[string][]byte{}, 0
	err := b.From.eachKey(func(key string, value []byte) error {
		if format.IsRaftKey(key) {
			rafts[key] = value
			return nil
		}
		pending[key] = value
		size += format.ValueHeaderSize + len(key) + len(value)
		if size < batchBytes {
			return nil
		}
		defer clear(pending)
		size = 0
		return set(pending)
	})
	if err != nil {
		return err
	}
	if format.Number(rafts[format.TermKey]) < ending.Term {
		rafts[format.TermKey] = binary.BigEndian.AppendUint64(nil, ending.Term)
	}
	if ending.Candidate != "" {
		rafts[format.VoteCandidateKey] = []byte(ending.Candidate)
	}
	maps.Copy(pending, rafts)
	return set(pending)
}

func (b *Build) compare(ctx context.Context, fsys vfs.FS, path string, written *digest) error {
	b.enter(Comparing)
	copied, err := b.To.open(ctx, fsys, path)
	if err != nil {
		return err
	}
	defer copied.Close()
	read := digest{seed: written.seed}
	var term uint64
	log, err := b.readBack(ctx, copied, &read)
	if err != nil {
		return err
	}
	err = copied.eachKey(func(key string, value []byte) error {
		read.addKey(key, value)
		if key == format.TermKey {
			term = format.Number(value)
		}
		return nil
	})
	if err == nil && (read != *written || len(copied.Damage()) > 0) {
		err = fmt.Errorf("the copy in %s differs from its source: the disk may be failing", path)
	}
	if err != nil || b.Footing == nil {
		return err
	}
	return b.Footing.check(copied, log, term)
}

// readBack adds the entries of a copy to read and returns their terms. It reads two halves at once
// if the copy allows that.
func (b *Build) readBack(ctx context.Context, copied *Source, read *digest) (termRuns, error) {
	add := func(counter *Build, within Range, to *digest, terms *termRuns) error {
		return counter.walk(ctx, copied, within, func(entry Entry) error {
			to.addEntry(entry.Log)
			terms.add(entry)
			return nil
		})
	}
	var terms, upperTerms termRuns
	if copied.store == nil {
		err := add(b, WholeLog, read, &terms)
		return terms, err
	}
	middle := copied.Bounds.First + (copied.Bounds.Last-copied.Bounds.First)/2
	other, upper, done := new(Build), digest{seed: read.seed}, make(chan error)
	go func() { done <- add(other, Range{First: middle + 1, Last: Unknown}, &upper, &upperTerms) }()
	err := add(b, Range{Last: middle}, read, &terms)
	err = cmp.Or(err, <-done)
	read.entries += upper.entries
	b.Done += other.Done
	return append(terms, upperTerms...), err
}

// walk visits entries of src, and keeps up the status of the stage.
func (b *Build) walk(ctx context.Context, src *Source, within Range, visit func(Entry) error) error {
	unreported := 0
	err := src.walk(within, func(entry Entry) error {
		unreported += weight(entry.Log)
		if unreported >= batchBytes {
			unreported = 0
			b.report()
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		b.Done++
		return visit(entry)
	})
	if err != nil {
		return err
	}
	b.report()
	return ctx.Err()
}

func (b *Build) enter(stage Stage) {
	b.Stage = stage
	if stage != Finished {
		b.Done = 0
	}
	b.report()
}

func (b *Build) report() {
	if b.Report != nil {
		b.Report(b.Status)
	}
}
