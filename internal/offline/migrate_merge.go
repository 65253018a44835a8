package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Merge replaces the log at the path with a store that also has the keys of the stable store.
func (m Migration) Merge(ctx context.Context) error {
	if m.Stable == "" || storedir.Resolve(m.FS, m.Stable) == storedir.Resolve(m.FS, m.Path) {
		return errors.New("a merge needs the paths of two stores")
	}
	open := func(path string) (*Source, error) {
		if storedir.IsBolt(m.FS, path) {
			return m.open(ctx, path, BoltFormat)
		}
		return m.open(ctx, path, StoreFormat)
	}
	var logs, stable *Source
	err := m.await(ctx, func(Format) (err error) {
		logs, err = open(m.Path)
		if err != nil {
			return err
		}
		stable, err = open(m.Stable)
		if err != nil {
			return errors.Join(err, logs.Close())
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer logs.Close()
	defer stable.Close()
	merged, err := logs.merge(stable)
	if err != nil {
		return err
	}
	if merged && logs.Format == StoreFormat {
		return m.finishMerge(ctx, logs)
	}
	logs.KeyRing = nil // it is read in plain, and the result gets a ring of its own
	err = m.run(ctx, logs, m.To, "merged the stable store into the log; going back to it would undo votes")
	if err == nil && !m.DryRun && m.To.Keys != nil && stable.KeyRing == nil {
		m.Logger.Warn("the new store is encrypted, but the stable store is still plain: remove it once the node runs",
			"stable", m.Stable)
	}
	return err
}

// finishMerge is for a merge that was cut off after its swap. It reads all of the result first.
func (m *Migration) finishMerge(ctx context.Context, merged *Source) error {
	if merged.KeyRing == nil || m.DryRun {
		return nil
	}
	// Walk would go on without the key from an entry that does not decrypt, and find nothing wrong.
	err := merged.walk(WholeLog, func(Entry) error { return ctx.Err() })
	if err == nil {
		m.removePlain(merged.Bounds.Last)
	}
	return err
}

// merge makes s, a node's log, give the keys of that node's stable store too. Both are open in
// plain. It reports whether the log had all of those keys already.
func (s *Source) merge(stable *Source) (merged bool, err error) {
	keys, err := stable.allKeys()
	if err != nil {
		return false, err
	}
	own, err := s.allKeys()
	if err != nil {
		return false, err
	}
	lastTerm, err := s.termAt(s.Bounds.Last)
	if err != nil {
		return false, err
	}
	term, ownTerm := format.Number(keys[format.TermKey]), format.Number(own[format.TermKey])
	merged = true
	var clashes []string
	for key, value := range keys {
		had, found := own[key]
		merged = merged && found && bytes.Equal(had, value)
		if found && !bytes.Equal(had, value) && !format.IsRaftKey(key) {
			clashes = append(clashes, key)
		}
	}
	switch {
	case term == 0:
		return false, fmt.Errorf("%s %w: give the log first, and then the stable store", stable.Path, ErrNoTerm)
	case merged:
		return true, nil
	case ownTerm >= term:
		return false, fmt.Errorf("%s has a term of its own, %d, and %s is at %d: a merge could undo a vote. "+
			"If they were merged before, the log is all that the node needs", s.Path, ownTerm, stable.Path, term)
	case lastTerm > term:
		return false, fmt.Errorf("%s has been in term %d, but %s is at term %d, so it is not that node's stable store",
			s.Path, lastTerm, stable.Path, term)
	case len(clashes) > 0 && ownTerm == 0: // with a term, the log has its keys from an earlier merge
		return false, fmt.Errorf("%s and %s have different values for the key %q, and one store can keep only one: "+
			"have the program give both the same value first", s.Path, stable.Path, slices.Min(clashes))
	case (s.Flags ^ stable.Flags).Has(format.FlagLittleEndian):
		return false, fmt.Errorf("only one of %s and %s came from raft-wal, so their numbers differ in byte order: "+
			"copy them with migrate.FromStores", s.Path, stable.Path)
	}
	maps.DeleteFunc(own, func(key string, _ []byte) bool { return format.IsRaftKey(key) })
	maps.Copy(own, keys)
	s.eachKey = eachOf(own)
	return false, nil
}

func (s *Source) allKeys() (map[string][]byte, error) {
	keys := map[string][]byte{}
	return keys, s.eachKey(func(key string, value []byte) error {
		keys[key] = bytes.Clone(value)
		return nil
	})
}
