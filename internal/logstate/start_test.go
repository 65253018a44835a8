package logstate

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// stretch is entries of one term.
type stretch struct{ first, last, term uint64 }

func TestWhichNodesMayStart(t *testing.T) {
	at := func(index, term uint64) Snapshot { return Snapshot{Index: index, Term: term} }
	missing := func(first, last uint64) *Refusal {
		return &Refusal{Reason: EntriesMissing, Missing: Range{first, last}}
	}
	const elsewhere = 1 << 60 // the term is in another store
	type log = []stretch
	type snapshots = []Snapshot
	type marks = format.Marks
	for name, c := range map[string]struct {
		log        log
		marks      marks
		membership uint64
		term       uint64
		from       Snapshot
		others     snapshots
		want       *Refusal
	}{
		"a first start":                    {},
		"a bootstrap without its entry":    {term: 1},
		"a whole log":                      {log: log{{1, 9, 2}}, membership: 1, term: 2},
		"a snapshot within the log":        {log: log{{40, 120, 2}}, marks: marks{Requested: 40}, term: 2, from: at(100, 2)},
		"an empty log after an install":    {membership: 1, term: 3, from: at(100, 3), others: snapshots{at(40, 2)}},
		"a wiped membership past it":       {membership: 110, term: 3, from: at(100, 3)},
		"a snapshot, and no term here":     {term: elsewhere, from: at(100, 3)},
		"a term left from an earlier use":  {log: log{{90, 120, 5}}, term: 2, from: at(100, 5)},
		"a seed of the bootstrap's term":   {from: at(100, 1)},
		"an old, shorter log":              {log: log{{1, 60, 2}}, marks: marks{Barrier: 101}, term: 3, from: at(100, 3)},
		"an old, longer log that agrees":   {log: log{{1, 120, 3}}, term: 3, from: at(100, 3)},
		"an old, longer log, earlier term": {log: log{{1, 120, 2}}, term: 3, from: at(100, 3)},
		"an old, longer log, later term":   {log: log{{1, 120, 4}}, term: 5, from: at(100, 3)},
		"the rest of such a log":           {log: log{{101, 120, 2}}, marks: marks{Requested: 101, Barrier: 101}, term: 3, from: at(100, 3)},
		"a gap below the snapshot":         {log: log{{1, 60, 2}, {101, 120, 3}}, marks: marks{Barrier: 101}, term: 3, from: at(100, 3)},
		"a log right after the snapshot":   {log: log{{101, 120, 3}}, term: 3, from: at(100, 3)},
		"a deposed leader's Restore":       {log: log{{51, 60, 3}}, term: 3, from: at(50, 3), others: snapshots{at(100, 2)}},
		"the barrier of that Restore":      {log: log{{51, 60, 3}}, marks: marks{Barrier: 101}, term: 3, from: at(50, 3), others: snapshots{at(100, 2)}},
		"the mark of that Restore":         {marks: marks{Requested: 101}, term: 3, from: at(50, 3), others: snapshots{at(100, 2)}},
		"a log that has passed it":         {log: log{{51, 160, 3}}, term: 3, from: at(50, 3), others: snapshots{at(100, 2)}},
		"a fallback that the log carries":  {log: log{{40, 100, 2}}, marks: marks{Requested: 90}, term: 2, from: at(40, 2), others: snapshots{at(100, 2)}},

		"a fallback with an empty log":     {term: 3, from: at(40, 2), others: snapshots{at(100, 3)}, want: missing(41, 100)},
		"a fallback with a short log":      {log: log{{1, 60, 2}}, term: 3, from: at(40, 2), others: snapshots{at(100, 3)}, want: missing(61, 100)},
		"a fallback over replaced entries": {log: log{{1, 100, 2}, {101, 120, 3}}, term: 3, from: at(40, 2), others: snapshots{at(100, 3)}, want: missing(41, 120)},
		"a fallback with later entries":    {log: log{{101, 120, 3}}, term: 3, from: at(40, 2), want: missing(41, 100)},
		"a removed snapshot, by its mark":  {marks: marks{Requested: 101}, term: 3, from: at(40, 2), want: missing(41, 100)},
		"a removed snapshot, by a barrier": {log: log{{1, 60, 2}}, marks: marks{Barrier: 101}, term: 3, from: at(40, 2), want: missing(41, 100)},
		"no snapshot, and only a history":  {membership: 7, term: 3, want: missing(1, 7)},
		"no snapshot, and a compacted log": {log: log{{40, 60, 2}}, term: elsewhere, want: missing(1, 39)},
		"a gap past a superseded log":      {log: log{{1, 120, 2}, {201, 210, 3}}, term: 3, from: at(100, 3), want: missing(121, 200)},

		"a new store":                   {from: at(100, 5), want: &Refusal{Reason: TermBehind, Snapshot: at(100, 5)}},
		"a new store that has written":  {log: log{{101, 110, 1}}, term: 1, from: at(100, 5), want: &Refusal{Reason: TermBehind, Snapshot: at(100, 5), Term: 1}},
		"one whose term has caught up":  {log: log{{101, 110, 1}, {111, 115, 6}}, term: 6, from: at(100, 5), want: &Refusal{Reason: TermFell, Snapshot: at(100, 5), Term: 1}},
		"one that has taken a snapshot": {log: log{{105, 115, 1}}, marks: marks{Requested: 105}, term: 6, from: at(100, 5), others: snapshots{at(110, 1)}, want: &Refusal{Reason: TermFell, Snapshot: at(100, 5), Term: 1}},
		"a fallback to a lost history":  {term: 3, from: at(100, 2), others: snapshots{at(50, 3)}, want: &Refusal{Reason: TermFell, Snapshot: at(50, 3), Term: 2}},
	} {
		var runs []Range
		for _, s := range c.log {
			runs = append(runs, Range{s.first, s.last})
		}
		node := (&Summary{Marks: c.marks}).Node(runs, func(index uint64) (uint64, bool) {
			for _, s := range c.log {
				if s.first <= index && index <= s.last {
					return s.term, true
				}
			}
			return 0, false
		})
		node.LastMembership, node.Snapshots = c.membership, append(snapshots{c.from}, c.others...)
		if c.term != elsewhere {
			node.Term, node.HasTerm = c.term, true
		}
		assert.Equal(t, c.want, node.CheckStart(c.from), name)
	}
}

func TestHowALogFitsASnapshot(t *testing.T) {
	for want, read := range map[Fit]struct {
		term uint64
		err  error
	}{
		Agrees:     {3, nil},
		Differs:    {2, nil},
		Absent:     {3, raft.ErrLogNotFound},
		Damaged:    {3, errs.Corrupt("file", 0, "a bad checksum")},
		Unreadable: {3, errs.ErrClosed},
	} {
		require.Equal(t, want, Snapshot{Index: 7, Term: 3}.Against(read.term, read.err))
	}
}
