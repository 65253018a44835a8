package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// listing is one run of dump. It reads the log in passes, each on the log as it is then.
// One pass is enough unless it follows a node, or the node frees entries under it. Between
// passes the node may compact or replace entries, and the listing says so.
type listing struct {
	dumpFlags
	app  *app
	path string
	keys lowtide.KeyWrapper

	begun bool
	next  uint64 // the first index that has not been read
	// terms has the first index of each term that has been read, up to next.
	terms  []termStart
	listed bool
}

type termStart struct{ index, term uint64 }

const followPause = 200 * time.Millisecond

func (l *listing) run(ctx context.Context) error {
	for {
		start := time.Now()
		log, err := l.app.files(l.path, "").Open(ctx)
		if err != nil {
			return l.end(err)
		}
		// Opening reads the active segment, which must not keep the node's machine busy.
		pause := max(followPause, 10*time.Since(start))
		err = l.pass(ctx, log)
		_ = log.Close() // it was only read
		switch {
		case errors.Is(err, errs.ErrChanged):
			continue
		case err != nil:
			return l.end(err)
		case len(log.Damage()) > 0, !l.follow, l.reachedEnd(start):
			if !l.listed && !l.app.json {
				l.app.warn("no entry in that range")
			}
			return l.app.warnOfDamage(log)
		}
		if err := l.app.out.Flush(); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

// end takes an interruption for the normal way to stop following.
func (l *listing) end(err error) error {
	if l.follow && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// reachedEnd reports whether nothing that is stored after now can be selected.
func (l *listing) reachedEnd(now time.Time) bool {
	return l.next > l.within.Last || !l.until.IsZero() && now.After(l.until)
}

func (l *listing) pass(ctx context.Context, log *offline.Source) error {
	if l.follow && log.Format == offline.BoltFormat {
		return fmt.Errorf("%s is a bolt file, which cannot be read while its node runs: leave out --follow", l.path)
	}
	if l.follow && log.Format == offline.BackupFormat {
		return fmt.Errorf("%s is a backup, which does not grow: leave out --follow", l.path)
	}
	read, err := log.Opener(ctx, l.keys, l.data)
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
	return log.Walk(ctx, offline.Range{First: l.next, Last: l.within.Last}, func(entry offline.Entry) error {
		if n := len(l.terms); n == 0 || l.terms[n-1].term != entry.Term {
			l.terms = append(l.terms, termStart{entry.Index, entry.Term})
		}
		if l.next = entry.Index + 1; !l.has(entry) {
			return nil
		}
		size, err := read(entry.Log)
		if err != nil {
			return err
		}
		return l.print(entry, size)
	})
}

func (l *listing) print(entry offline.Entry, size int) error {
	if l.app.json {
		return l.app.printJSON(dumpedOf(entry, size, l.data, time.RFC3339Nano), "")
	}
	if !l.listed {
		l.app.printf(dumpColumns+"\n", "INDEX", "TERM", "TYPE", "STORED", "BYTES")
		l.listed = true
	}
	l.app.printEntry(dumpedOf(entry, size, l.data, time.RFC3339))
	_, err := l.app.out.Write(nil) // sticky
	return err
}

// begin finds the index to start at.
func (l *listing) begin(ctx context.Context, log *offline.Source) (err error) {
	bounds, filled := log.Bounds, log.Entries > 0
	if !l.follow && log.Survey == nil { // a busy node must not keep it going
		l.within.Last = min(l.within.Last, bounds.Last)
	}
	l.next = max(l.within.First, bounds.First)
	if within, ok := offline.Overlap(l.within, bounds); filled && ok && l.tail != nil {
		l.next, err = l.startOfTail(ctx, log, within)
	}
	l.begun = err == nil
	return err
}

// startOfTail returns the index from which on the range has l.tail selected entries, or
// all that there are. It reads back from the end in steps that double.
func (l *listing) startOfTail(ctx context.Context, log *offline.Source, within offline.Range) (uint64, error) {
	missing := *l.tail
	if missing == 0 {
		return within.Last + 1, nil
	}
	for step := missing; ; step = min(step, math.MaxUint64/2) * 2 {
		part := offline.Range{First: within.Last - min(step-1, within.Last-within.First), Last: within.Last}
		var found []uint64 // the last that are selected, and no more than are missing
		err := log.Walk(ctx, part, func(entry offline.Entry) error {
			if l.has(entry) {
				if found = append(found, entry.Index); uint64(len(found)) > missing {
					found = found[1:]
				}
			}
			return nil
		})
		switch missing -= uint64(len(found)); {
		case err != nil || missing > 0 && part.First == within.First:
			return within.First, err
		case missing == 0:
			return found[0], nil
		}
		within.Last = part.First - 1
	}
}

// resume moves next past the entries that the node has deleted since the last pass, or back
// to the first that it has replaced.
func (l *listing) resume(ctx context.Context, log *offline.Source) error {
	bounds, filled := log.Bounds, log.Entries > 0
	if !filled || l.next == 0 {
		return nil
	}
	if bounds.First >= l.next || len(l.terms) == 0 {
		if lost, ok := offline.Overlap(offline.Range{First: l.next, Last: max(bounds.First, 1) - 1}, l.within); ok {
			l.app.warn("the node deleted %s before dump got there", entriesOf(&lost))
			l.next, l.terms = bounds.First, nil
		}
		return nil
	}
	// Raft replaces only a log's end, so the last entry that was read vouches for the rest.
	changed, err := l.firstChange(ctx, log, l.next-1)
	if err == nil && changed < l.next {
		changed, err = l.firstChange(ctx, log, max(l.terms[0].index, bounds.First))
	}
	if err == nil && changed < l.next {
		l.app.warn("the node has dropped the entries from %d on: what takes their place is listed again", changed)
		l.next, l.terms = changed, slices.DeleteFunc(l.terms, func(t termStart) bool { return t.index >= changed })
	}
	return err
}

// firstChange returns the index after the entries, from the given one on, that are still
// as they were read.
func (l *listing) firstChange(ctx context.Context, log *offline.Source, from uint64) (uint64, error) {
	terms := l.terms
	err := log.Walk(ctx, offline.Range{First: from, Last: l.next - 1}, func(entry offline.Entry) error {
		for len(terms) > 1 && terms[1].index <= entry.Index {
			terms = terms[1:]
		}
		if entry.Term != terms[0].term {
			return offline.ErrEnough
		}
		from = entry.Index + 1
		return nil
	})
	return from, err
}
