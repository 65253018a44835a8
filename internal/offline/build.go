package offline

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Build is the plan for one copy of a Source, and how far that is. It goes through four stages:
//
//  1. Checking: the copy has room.
//  2. Copying: the entries within Keep go into a new store beside the path, and then the stable keys
//     and the Ending.
//  3. Comparing: the copy is opened afresh, and all of it is compared with what it was given.
//  4. Finished: a swap has put it at the path, and kept the old one.
//
// Until the swap, nothing at the path is touched.
type Build struct {
	From *Source
	To   Output
	// Keep is the cut: the range of the entries to copy. For a stream, which cannot be searched,
	// Until has a point that ends it earlier.
	Keep  Range
	Until Target
	// Edits has the data that replaces that of some entries, by index.
	Edits  map[uint64][]byte
	Ending Ending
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

	// Status starts with the number of entries within Keep and the room that they need, which
	// measure can find. Report, if set, is given it at each stage and about once a megabyte.
	Status
	Report func(Status)

	swap    *storedir.Swap
	out     writer // until the copy is finished
	last    batch  // what finish writes
	written digest
}

// Ending is how a copy ends.
type Ending struct {
	// Added, if set, is an entry to follow the kept ones. It does not count as committed.
	Added *raft.Log
	// Term is the least that the node's term may be.
	Term uint64
	// Candidate, if set, replaces that of the vote.
	Candidate string
}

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
		found, err = src.tally(ctx, b.advance)
	} else {
		found.size, b.Done = size{int64(src.Entries), src.size, src.largest}, src.Entries
		err = src.eachKey(found.countKey)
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
	defer b.abort(&err)
	if err := b.prepare(ctx, fsys, path); err != nil {
		return err
	}
	return b.swapIn()
}

// prepare is Run up to the swap. The caller defers abort first.
func (b *Build) prepare(ctx context.Context, fsys vfs.FS, path string) (err error) {
	b.swap, err = storedir.BeginSwap(fsys, path) // before the check, since it frees the room of an earlier attempt
	if err != nil {
		return err
	}
	if err := b.checkRoom(b.swap.FS, b.swap.Path); err != nil {
		return err
	}
	if err := b.copyTo(ctx, b.swap.FS, b.swap.Copy); err != nil {
		return err
	}
	if err := b.finish(); err != nil {
		return err
	}
	return b.compare(ctx, b.swap.FS, b.swap.Copy)
}

// swapIn puts the prepared copy at the path.
func (b *Build) swapIn() (err error) {
	b.swap.Source, b.swap.LastCheck = b.From, b.From.LastCheck
	b.Kept, err = b.swap.Commit(b.Suffix)
	if err == nil {
		b.enter(Finished)
	}
	return err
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

// compare checks that the store at path has what was written, and judges it by the Footing.
func (b *Build) compare(ctx context.Context, fsys vfs.FS, path string) error {
	b.enter(Comparing)
	copied, err := b.To.open(ctx, fsys, path)
	if err != nil {
		return err
	}
	defer copied.Close()
	found, err := copied.tally(ctx, b.advance)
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

func (b *Build) enter(stage string) {
	b.Stage = stage
	if stage != Finished {
		b.Done = 0
	}
	b.report()
}

func (b *Build) advance(done uint64) {
	b.Done = done
	b.report()
}

func (b *Build) report() {
	if b.Report != nil {
		b.Report(b.Status)
	}
}
