package offline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
)

// Listing shows some entries of a log. It reads the log in passes, each on the log as it is then.
// One pass is enough unless it follows a node, or the node frees entries under it. Between
// passes the node may compact or replace entries, and the listing says so.
type Listing struct {
	Files
	// It shows the entries Within a range that Selects accepts, which is none stored after Until,
	// if that is set. With Tail, it starts with only so many of the last.
	Within  Range
	Selects func(Entry) bool
	Until   time.Time
	Tail    *uint64
	// Follow goes on with what a running node stores, and calls Idle before each wait for more.
	Follow bool
	Idle   func() error
	// Decrypt shows the entries' data in plain, which may take Keys.
	Decrypt bool
	Keys    seal.Wrapper

	// Show is given each entry, with the size of its data.
	Show func(entry Entry, size int) error
	// Deleted is told of entries that the node deleted before they were read, and Replaced of
	// the first that it has replaced since they were.
	Deleted  func(Range)
	Replaced func(from uint64)

	begun bool
	next  uint64 // the first index that has not been read
	read  termRuns
}

const followPause = 200 * time.Millisecond

// Run returns the Source of the last pass, closed. It stops following at damage.
func (l *Listing) Run(ctx context.Context) (*Source, error) {
	for {
		start := time.Now()
		log, err := l.Open(ctx)
		// Opening reads the active segment, which must not keep the node's machine busy.
		pause := max(followPause, 10*time.Since(start))
		if err == nil {
			err = l.pass(ctx, log)
			_ = log.Close() // it was only read
		}
		if errors.Is(err, errs.ErrChanged) {
			continue
		}
		if err != nil || len(log.Damage()) > 0 || !l.Follow || l.reachedEnd(start) {
			return log, err
		}
		if err := l.Idle(); err != nil {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reachedEnd reports whether nothing that is stored after now can be selected.
func (l *Listing) reachedEnd(now time.Time) bool {
	return l.next > l.Within.Last || !l.Until.IsZero() && now.After(l.Until)
}

func (l *Listing) pass(ctx context.Context, log *Source) error {
	if l.Follow && (log.Format == BoltFormat || log.Format == WALFormat) {
		return fmt.Errorf("%s is %s's, and cannot be read while its node runs: leave out --follow", l.Path, log.Format)
	}
	if l.Follow && log.Format == BackupFormat {
		return fmt.Errorf("%s is a backup, which does not grow: leave out --follow", l.Path)
	}
	open, err := log.decrypter(l.Keys, l.Decrypt)
	if err != nil {
		return err
	}
	if l.begun {
		err = l.resume(ctx, log)
	} else {
		err = l.begin(ctx, log)
	}
	if err != nil {
		return err
	}
	return log.Walk(ctx, Range{First: l.next, Last: l.Within.Last}, func(entry Entry) error {
		l.read.add(entry)
		l.next = entry.Index + 1
		if !l.Selects(entry) {
			return nil
		}
		size, err := open(entry.Log)
		if err != nil {
			return err
		}
		return l.Show(entry, size)
	})
}

// begin finds the index to start at.
func (l *Listing) begin(ctx context.Context, log *Source) (err error) {
	if !l.Follow && log.Survey == nil { // a busy node must not keep it going
		l.Within.Last = min(l.Within.Last, log.Bounds.Last)
	}
	within, some := Overlap(l.Within, log.Bounds)
	l.next = within.First
	if some && log.Entries > 0 && l.Tail != nil {
		l.next, err = l.startOfTail(ctx, log, within)
	}
	l.begun = err == nil
	return err
}

// startOfTail returns the index from which on the range has l.Tail selected entries, or
// all that there are. It reads back from the end in steps that double.
func (l *Listing) startOfTail(ctx context.Context, log *Source, within Range) (uint64, error) {
	missing, start := *l.Tail, within.Last+1
	for step := missing; missing > 0; step = min(step, math.MaxUint64/2) * 2 {
		part := Range{First: start - min(step, start-within.First), Last: start - 1}
		var found []uint64 // the last that are selected, and no more than are missing
		err := log.Walk(ctx, part, func(entry Entry) error {
			if l.Selects(entry) {
				found = append(found, entry.Index)
			}
			if uint64(len(found)) > missing {
				found = found[1:]
			}
			return nil
		})
		missing, start = missing-uint64(len(found)), part.First
		if missing == 0 {
			return found[0], err
		}
		if err != nil || start == within.First {
			return start, err
		}
	}
	return start, nil
}

// resume moves next past the entries that the node has deleted since the last pass, or back
// to the first that it has replaced.
func (l *Listing) resume(ctx context.Context, log *Source) error {
	first := log.Bounds.First
	if log.Entries == 0 || l.next == 0 {
		return nil
	}
	if first >= l.next || len(l.read) == 0 {
		lost, some := Overlap(Range{First: l.next, Last: max(first, 1) - 1}, l.Within)
		if some {
			l.Deleted(lost)
			l.next, l.read = first, nil
		}
		return nil
	}
	// Raft replaces only a log's end, so the last entry that was read vouches for the rest.
	changed, err := l.firstChange(ctx, log, l.next-1)
	if err == nil && changed < l.next {
		changed, err = l.firstChange(ctx, log, max(l.read[0].First, first))
	}
	if err == nil && changed < l.next {
		l.Replaced(changed)
		l.next, l.read = changed, l.read.within(Range{Last: max(changed, 1) - 1})
	}
	return err
}

// firstChange returns the index after the entries, from the given one on, that are still
// as they were read.
func (l *Listing) firstChange(ctx context.Context, log *Source, from uint64) (uint64, error) {
	err := log.Walk(ctx, Range{First: from, Last: l.next - 1}, func(entry Entry) error {
		term, _ := l.read.termAt(entry.Index)
		if term != entry.Term {
			return ErrEnough
		}
		from = entry.Index + 1
		return nil
	})
	return from, err
}
