package offline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/raft"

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
//  4. Finished: a swap has put it at the path, and kept the old one.
//
// Until the swap, nothing at the path is touched.
type Build struct {
	From *Source
	To   Output
	// Keep is the cut: the range of the entries to copy.
	Keep Range
	// Edit, if set, sees each of those entries. It may change one, or leave it out.
	Edit func(Entry) (keep bool, err error)
	// End, if set, is called after the last entry, with the highest term that Edit was shown.
	End func(term uint64) (Ending, error)
	// Entries that were stored within Grain all count as stored when the last of them was.
	Grain time.Duration

	// Holds, Marks and History are the new store's. From the first entry on, the entries make the history.
	Holds   []format.Hold
	Marks   format.Marks
	History []format.Membership

	// Footing, if set, makes the comparison also judge whether a node would start on the copy.
	Footing *Footing

	// Suffix is what the name of the old store gains. With none, the path must be vacant.
	Suffix string
	// BeforeSwap, if set, runs once the copy is known to be good.
	BeforeSwap func() error

	// Status starts with the number of entries within Keep and the room that they need, which
	// measure can find. Report, if set, is given it at each stage and about once a megabyte.
	Status
	Report func(Status)

	written digest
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

// always is a Build's End for an ending that is known from the start.
func (e Ending) always(uint64) (Ending, error) { return e, nil }

// The stages of a Build, in order.
const (
	Checking  = "checking"
	Copying   = "copying"
	Comparing = "comparing"
	Finished  = "finished"
)

// Status says how far a Build is. migrate.Progress describes the fields.
type Status struct {
	Stage       string `json:"-"`
	Done        uint64 `json:"-"`
	FirstIndex  uint64 `json:"first_index"`
	LastIndex   uint64 `json:"last_index"`
	Entries     uint64 `json:"entries"`
	Keys        int    `json:"keys"`
	NeededBytes int64  `json:"needed_bytes"`
	FreeBytes   int64  `json:"free_disk_bytes"`
	Kept        string `json:"kept,omitempty"`
}

// reportStages is a Build's Report for a tool that shows only how far each stage is.
func (f Files) reportStages(s Status) { f.stage(s.Stage+" entries")(int64(s.Done), int64(s.Entries)) }

// Output is a kind of store to copy into.
type Output interface {
	// room is the most that a store with such contents takes.
	room(contents size) int64
	create(fsys vfs.FS, path string, b *Build) (writer, error)
	open(ctx context.Context, fsys vfs.FS, path string) (*Source, error)
}

// writer fills a new store. One of finish and Close ends it, and what finish leaves needs only
// the swap's flush.
type writer interface {
	append(*batch) error
	finish() error
	io.Closer
}

// measure sets the status to what a copy of all of the source holds and needs. It reads the
// entries only if readAll is set, or if nothing else tells their size.
func (b *Build) measure(ctx context.Context, readAll bool) (found tally, err error) {
	src := b.From
	b.Entries, b.FirstIndex, b.LastIndex = src.Entries, src.Bounds.First, src.Bounds.Last
	b.enter(Checking)
	if readAll || src.largest == 0 {
		found, err = b.read(ctx, src)
	} else {
		found.size, b.Done = size{int64(src.Entries), src.size, src.largest}, src.Entries
		err = src.eachKey(found.addKey)
	}
	b.Entries, b.Keys, b.NeededBytes = b.Done, found.keys, b.To.room(found.size)
	return found, err
}

// rehearse does all of Run that writes nothing. With no copy to judge, it judges the source as measure found it.
func (b *Build) rehearse(fsys vfs.FS, path string, found tally) error {
	err := cmp.Or(b.judge(b.From, found), b.checkRoom(fsys, path))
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
	err = b.fill(ctx, s)
	if err == nil && b.BeforeSwap != nil {
		err = b.BeforeSwap()
	}
	if err != nil {
		return err
	}
	s.Source, s.LastCheck = b.From, b.From.LastCheck
	b.Kept, err = s.Commit(b.Suffix)
	if err == nil {
		b.enter(Finished)
	}
	return err
}

// fill is Run up to the swap.
func (b *Build) fill(ctx context.Context, s *storedir.Swap) error {
	if err := b.checkRoom(s.FS, s.Path); err != nil {
		return err
	}
	b.enter(Copying)
	w, err := b.To.create(s.FS, s.Copy, b)
	if err != nil {
		return err
	}
	if err := b.copyTo(ctx, w); err != nil {
		return errors.Join(err, w.Close())
	}
	if err := w.finish(); err != nil {
		return err
	}
	return b.compare(ctx, s.FS, s.Copy)
}

func (b *Build) checkRoom(fsys vfs.FS, path string) (err error) {
	if b.Suffix != "" {
		b.Kept, err = storedir.KeptName(fsys, path, b.Suffix)
	}
	if err == nil {
		b.FreeBytes, err = freeBytes(fsys, filepath.Dir(path))
	}
	if err != nil {
		return err
	}
	b.Stage = Checking
	b.report()
	if b.FreeBytes >= 0 && b.NeededBytes > b.FreeBytes { // where that is unknown, the copy fails cleanly
		return fmt.Errorf("%w: a copy of %s needs %d MiB beside it, and %d MiB are free",
			vfs.ErrNoSpace, path, b.NeededBytes>>20+1, b.FreeBytes>>20)
	}
	return nil
}

// copyTo gives w the entries and the keys, and keeps their digest for compare.
func (b *Build) copyTo(ctx context.Context, w writer) error {
	batches := &batcher{clock: storedClock{src: b.From}, write: w.append}
	defer batches.writing.Wait() // also if Report or a caller's store panics
	ending, err := b.copyEntries(ctx, batches)
	if err == nil {
		err = b.copyKeys(batches, ending)
	}
	b.written = batches.digest
	return err
}

func (b *Build) copyEntries(ctx context.Context, batches *batcher) (ending Ending, err error) {
	var term, commit uint64
	err = b.walk(ctx, b.From, b.Keep, func(entry Entry) error {
		term = max(term, entry.Term)
		if b.Edit != nil {
			keep, err := b.Edit(entry)
			if !keep || err != nil {
				return err
			}
		}
		commit = min(b.From.Commit, entry.Index)
		return batches.addEntry(entry, commit)
	})
	if err == nil && b.Done != b.Entries {
		err = fmt.Errorf("the source had %d entries and gave %d", b.Entries, b.Done)
	}
	if err == nil && b.End != nil {
		ending, err = b.End(term)
	}
	if err == nil && ending.Added != nil { // which the source has not committed
		err = batches.addEntry(Entry{Log: ending.Added, Stored: ending.Added.AppendedAt}, commit)
	}
	return ending, err
}

// copyKeys changes raft's keys as ending says. Those go last and together, since a vote is two of them.
func (b *Build) copyKeys(batches *batcher, ending Ending) error {
	rafts := map[string][]byte{}
	err := b.From.eachKey(func(key string, value []byte) error {
		if format.IsRaftKey(key) {
			rafts[key] = bytes.Clone(value)
			return nil
		}
		batches.addKey(key, value)
		return batches.passOn()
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
	for key, value := range rafts {
		batches.addKey(key, value)
	}
	return batches.finish()
}

// compare checks that the store at path has what copyTo has written, and judges it by the Footing.
func (b *Build) compare(ctx context.Context, fsys vfs.FS, path string) error {
	b.enter(Comparing)
	copied, err := b.To.open(ctx, fsys, path)
	if err != nil {
		return err
	}
	defer copied.Close()
	found, err := b.read(ctx, copied)
	if err != nil {
		return err
	}
	if found.digest != b.written || len(copied.Damage()) > 0 {
		return fmt.Errorf("the copy in %s differs from its source: the disk may be failing", path)
	}
	return b.judge(copied, found)
}

// judge refuses a store that the node could not start on, if there is a Footing.
func (b *Build) judge(src *Source, found tally) error {
	if b.Footing == nil {
		return nil
	}
	return b.Footing.check(src, found.terms, found.term)
}

// read tallies all of src. It reads the two halves of the log at once if src is a store or a bolt file.
func (b *Build) read(ctx context.Context, src *Source) (found tally, err error) {
	var upper tally
	var upperErr error
	var reading sync.WaitGroup
	defer reading.Wait() // also if Report panics
	lower := WholeLog
	if src.Format == StoreFormat || src.Format == BoltFormat {
		lower.Last = src.Bounds.First + (src.Bounds.Last-src.Bounds.First)/2
		rest := Range{First: lower.Last + 1, Last: Unknown}
		reading.Go(func() { upperErr = new(Build).walk(ctx, src, rest, upper.addEntry) })
	}
	err = b.walk(ctx, src, lower, found.addEntry)
	reading.Wait()
	if err := cmp.Or(err, upperErr); err != nil {
		return found, err
	}
	b.Done += uint64(upper.items)
	found.join(upper)
	err = src.eachKey(found.addKey)
	return found, err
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

func (b *Build) enter(stage string) {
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
