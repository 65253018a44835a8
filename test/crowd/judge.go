package crowd

import (
	"errors"
	"fmt"
	"slices"
)

// outcome is the numbers of a series' calls after which a thing would be as it
// was found. There can be several, as when a truncation undoes an append.
type outcome struct {
	what    string
	calls   series
	matches []int
}

// outcomeOf compares what was found with the state before the first of calls,
// which is that of a zero call, and after each.
func outcomeOf(what string, calls series, matches func(*call) bool) outcome {
	o := outcome{what: what, calls: calls}
	for n, c := range slices.Concat(series{{}}, calls) {
		if matches(c) {
			o.matches = append(o.matches, n)
		}
	}
	return o
}

// judge checks that the thing is as some call left it, and lacks none that had
// ended at the given time.
func (o outcome) judge(durable int) error {
	if len(o.matches) == 0 {
		return fmt.Errorf("%s, which is the outcome of no call that had begun", o.what)
	}
	if ended := o.calls.endedBy(durable); slices.Max(o.matches) < len(ended) {
		lost := ended[len(ended)-1]
		return fmt.Errorf("%s, so %s is lost; it ended at %d, and all before %d must last", o.what, lost.name, lost.end, durable)
	}
	return nil
}

// judgeLog checks guarantees 1, 2, 3 and 6 for a crash at the given time.
func (r *run) judgeLog(found state, time, durable int) error {
	compactions := r.compactions.begunBy(time)
	outcomes := []outcome{outcomeOf(fmt.Sprintf("the requested mark is %d", found.requested), compactions,
		func(c *call) bool { return c.value == found.requested })}
	for _, b := range r.blocks {
		gone := min(b.size, max(found.effective, b.first)-b.first)
		terms := found.terms[b.first+gone : b.first+b.size]
		outcomes = append(outcomes, outcomeOf(fmt.Sprintf("the entries from %d have the terms %d", b.first+gone, terms), b.calls.begunBy(time),
			func(c *call) bool {
				if c.terms == nil {
					return !slices.ContainsFunc(terms, func(term uint64) bool { return term > 0 })
				}
				return slices.Equal(terms, c.terms[gone:])
			}))
	}

	// Under every policy the log goes back to one moment. So if a call survived,
	// then so did all that had ended before it began.
	for _, o := range outcomes {
		if len(o.matches) > 0 && o.matches[0] > 0 {
			durable = max(durable, o.calls[o.matches[0]-1].start)
		}
	}
	for _, o := range outcomes {
		if err := o.judge(durable); err != nil {
			return err
		}
	}

	if found.effective > found.requested || found.first > 0 && found.first < found.effective {
		return fmt.Errorf("the log starts at %d, with the effective mark at %d and the requested at %d", found.first, found.effective, found.requested)
	}
	if ended := compactions.endedBy(durable); len(ended) > 0 && found.first < ended[len(ended)-1].first {
		return fmt.Errorf("entry %d is back after %s", found.first, ended[len(ended)-1].name)
	}
	return nil
}

// judgeKeys checks the keys and the hold, which are durable under every policy.
func (r *run) judgeKeys(found state, time int) error {
	judge := func(what string, calls series, value uint64) error {
		return outcomeOf(fmt.Sprintf("%s is %d", what, value), calls.begunBy(time), func(c *call) bool { return c.value == value }).judge(time)
	}
	err := judge("the hold", r.holds, found.hold.Index)
	for key := range keyCount {
		err = errors.Join(err, judge(string(r.keyName(key)), r.keys[key], found.keys[key]))
	}
	switch {
	case err != nil:
		return err
	case found.hold.Lost && r.writers == 1:
		return errors.New("the hold is lost, though the log never had a gap")
	case found.hold.Index > 0 && !found.hold.Lost && found.effective > found.hold.Index:
		return fmt.Errorf("the hold at %d is not lost, but the log is deleted below %d", found.hold.Index, found.effective)
	}
	return nil
}
