package main

import (
	"fmt"
	"strings"
)

// minTestsOnStore is how many of the tests of raft v1.7.3 make a store.
const minTestsOnStore = 78

// summary adds up the results of a run.
type summary struct {
	passed, retried int
	failed, skipped []string
	onStore, stores int // passed tests that called the factory, and their calls
}

func summarize(results []result) summary {
	var s summary
	for _, r := range results {
		switch {
		case r.err != nil:
			s.failed = append(s.failed, r.test)
		case r.skipped:
			s.skipped = append(s.skipped, r.test)
		default:
			s.passed++
			s.stores += r.stores
			if r.stores > 0 {
				s.onStore++
			}
			if r.attempts > 1 {
				s.retried++
			}
		}
	}
	return s
}

func (s summary) String() string {
	return fmt.Sprintf("%d passed (%d on a retry), %d failed, skipped by raft: %v; %d tests opened %d lowtide stores",
		s.passed, s.retried, len(s.failed), s.skipped, s.onStore, s.stores)
}

// verdict is nil if the run shows what cfg asked for.
func (s summary) verdict(cfg config) error {
	want := minTestsOnStore * cfg.count
	if cfg.only != nil {
		want = 1
	}
	switch {
	case len(s.failed) > 0:
		return fmt.Errorf("failed: %s", strings.Join(s.failed, " "))
	case !cfg.inmem && s.onStore < want:
		return fmt.Errorf("%d tests ran on lowtide, and at least %d should have", s.onStore, want)
	}
	return nil
}
