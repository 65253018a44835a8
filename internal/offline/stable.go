package offline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Many programs keep raft's term and vote in a store of their own. A Source's keys are always
// those of its own path, so that a Build copies one store. Whoever wants the term asks StableStore.

// ErrNoTerm reports a node that has been in a term, and has none in the stores that were named.
var ErrNoTerm = errors.New("does not have raft's term")

// StableStore returns the Source that has the term and the vote: Apart, or s itself.
func (s *Source) StableStore() *Source {
	if s.Apart != nil {
		return s.Apart
	}
	return s
}

// isApart reports whether the stable store is another than the log's.
func (f Files) isApart() bool {
	return f.Stable != "" && f.Stable != f.Path && !isSameDir(f.Stable, f.Path)
}

// addStable adds the stable store that lies apart, if any, and locks it if s is locked. Raft stores a
// term before any entry of that term, so beside a running node it is read after the log.
func addStable(ctx context.Context, s *Source) error {
	if !s.isApart() {
		return nil
	}
	apart, err := s.openStable(ctx, s.locked)
	if err == nil {
		s.Apart, s.closers = apart, append(s.closers, apart)
	}
	return err
}

// openStable opens the stable store that lies apart, and reads all of it. With locked, it keeps its node out.
func (f Files) openStable(ctx context.Context, locked bool) (*Source, error) {
	stable := Files{FS: f.FS, Path: f.Stable}
	if locked {
		if _, err := storedir.FinishSwap(f.FS, f.Stable); err != nil {
			return nil, err
		}
	}
	switch {
	case stable.IsBolt():
		return stable.open(ctx, exclusiveIf(locked), loadBolt)
	case locked:
		return stable.open(ctx, lockStore, surveyStore, checkStable)
	}
	return stable.open(ctx, surveyStore, checkStable)
}

func checkStable(_ context.Context, s *Source) error {
	if len(s.Damage()) == 0 {
		return nil
	}
	return errs.Corruptf(s.Path, 0, `the stable store %s is damaged: run "lowtide verify %s"`,
		s.Path, errs.ShellWord(s.Path))
}

// checkIsLog refuses a stable store in the log's place. Beside the snapshots it would pass for a
// node whose log is empty, so the only sign is a log without a term next to it.
func (f Files) checkIsLog(node logstate.Node) error {
	if len(node.Runs) > 0 || node.LastMembership > 0 {
		return nil
	}
	found, _ := storedir.Survey(f.FS, filepath.Dir(storedir.Absolute(f.FS, f.Path))) // what cannot be read is no sign
	for _, other := range found {
		if f.isLogWithoutTerm(other) {
			return fmt.Errorf("%s has no entries, and %s has entries and no term: give that as the log, with --stable %s",
				f.Path, other.Path, errs.ShellWord(f.Path))
		}
	}
	return nil
}

func (f Files) isLogWithoutTerm(other storedir.Found) bool {
	if other.Kind == storedir.Bolt {
		contents, _ := boltfile.Peek(f.FS, other.Path) // as above
		return contents.Entries && !contents.Term
	}
	src, err := Files{FS: f.FS, Path: other.Path}.open(context.Background(), loadStore)
	if err != nil {
		return false
	}
	defer src.Close()
	_, hasTerm, err := src.term()
	return err == nil && src.Entries > 0 && !hasTerm
}

// term returns the term among s's own keys.
func (s *Source) term() (term uint64, found bool, err error) {
	if s.Survey != nil {
		value, found := s.Survey.Keys[format.TermKey]
		return max(format.Number(value), s.Survey.presentTerm()), found && !s.Survey.VoteLost, nil
	}
	err = s.eachKey(func(key string, value []byte) error {
		if key < format.TermKey {
			return nil
		}
		if key == format.TermKey {
			term, found = format.Number(value), true
		}
		return ErrEnough
	})
	if errors.Is(err, ErrEnough) {
		err = nil
	}
	return term, found, err
}

// Rewrite returns a Build that replaces a stable store which lies apart with a copy of all of it.
func (s *Source) Rewrite(ctx context.Context, suffix string) (*Build, error) {
	b := &Build{From: s, To: StoreOutput{survey: true}, Keep: WholeLog, Holds: s.Holds, Suffix: suffix}
	if s.bolt != nil {
		if len(s.bolt.Foreign) > 0 {
			return nil, fmt.Errorf("%s has buckets that raft-boltdb did not make, %q, and a copy would lack them: "+
				"move them to a file of their own", s.Path, s.bolt.Foreign)
		}
		b.To = BoltOutput{}
	}
	_, err := b.measure(ctx, false)
	return b, err
}
