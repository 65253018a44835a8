package offline

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
)

// Merge makes s, a node's log, give the keys of that node's stable store too. Both are open in
// plain. It reports whether the log had all of those keys already.
func (s *Source) Merge(stable *Source) (merged bool, err error) {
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
		keys[key] = value
		return nil
	})
}

// EarlierHistory returns the memberships from before the log, or nil if there are none.
func (s *Source) EarlierHistory() *confdb.History {
	var earlier confdb.History
	for _, item := range s.History.Items {
		if s.Entries == 0 || item.Index < s.Bounds.First {
			earlier.Items = append(earlier.Items, item)
		}
	}
	if earlier.Items == nil {
		return nil
	}
	return &earlier
}
