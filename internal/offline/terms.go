package offline

import (
	"sort"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
)

// termRun is a stretch of a log that has one term and no gap.
type termRun struct {
	Range
	term uint64
}

// termRuns are the terms of a log, in the order of its indexes.
type termRuns []termRun

func (t *termRuns) add(entry Entry) { t.addAt(entry.Index, entry.Term) }

func (t *termRuns) addAt(index, term uint64) {
	n := len(*t) - 1
	if n >= 0 && (*t)[n].term == term && (*t)[n].Last+1 == index {
		(*t)[n].Last++
	} else {
		*t = append(*t, termRun{Range{First: index, Last: index}, term})
	}
}

// within returns the part of t in a range.
func (t termRuns) within(r Range) (part termRuns) {
	from := sort.Search(len(t), func(i int) bool { return t[i].Last >= r.First })
	for _, run := range t[from:] {
		both, some := Overlap(run.Range, r)
		if !some {
			break
		}
		part = append(part, termRun{both, run.term})
	}
	return part
}

func (t termRuns) termAt(index uint64) (uint64, bool) {
	part := t.within(Range{First: index, Last: index})
	if len(part) == 0 {
		return 0, false
	}
	return part[0].term, true
}

func (t termRuns) ranges() (ranges []Range) {
	for _, run := range t {
		ranges = append(ranges, run.Range)
	}
	return ranges
}

// checkOrder refuses a term that falls after a snapshot. Up to there, a log may have entries of
// any term that an installed snapshot has replaced.
func (t termRuns) checkOrder(from logstate.Snapshot) *logstate.Refusal {
	for i := 1; i < len(t); i++ {
		before := t[i-1]
		if before.Last > from.Index && t[i].term < before.term {
			return logstate.OutOfOrder(before.Last, before.term, t[i].term)
		}
	}
	return nil
}

// termsWithin returns the terms of the entries in a range that are not in doubt, as far as it has got if
// there is an error. It reads them unless all of the log has been read before.
func (s *Source) termsWithin(r Range) (terms termRuns, err error) {
	if s.terms != nil {
		return s.terms.within(r), nil
	}
	err = s.walk(r, func(entry Entry) error {
		if !entry.Doubtful {
			terms.add(entry)
		}
		return nil
	})
	return terms, err
}

// termAt returns the term of an entry that s had when it was opened, or zero for an empty log.
func (s *Source) termAt(index uint64) (term uint64, err error) {
	term, found := s.terms.termAt(index)
	if s.terms == nil {
		err = s.walk(Range{First: index, Last: index}, func(entry Entry) error {
			term, found = entry.Term, true
			return nil
		})
	}
	if err == nil && !found && s.Entries > 0 {
		err = errs.ErrChanged // a running node has deleted it
	}
	return term, err
}

// knownTerm is termAt for logstate.Node. Whoever needs an entry that cannot be read meets the damage again.
func (s *Source) knownTerm(index uint64) (term uint64, ok bool) {
	term, err := s.termAt(index)
	return term, err == nil && s.Entries > 0
}
