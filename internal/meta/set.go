package meta

import (
	"errors"
	"maps"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	// maxInline lets all three of raft's keys fit the meta file at once. A longer
	// value is stored as any other key's is.
	maxInline = 1024

	// Every change rewrites all the keys in the keys file, so it has only as many
	// as cost little beside a flush.
	maxRecentKeys  = 128
	maxRecentBytes = 16 << 10
)

// Set makes a copy of value durable under key.
func (f *Files) Set(key string, value []byte) error { return f.SetAll(map[string][]byte{key: value}) }

// SetAll is Set for many keys, with about as few flushes as for one. After an
// error or a crash, each key has its old value or its new one. A vote's term that
// rises without a candidate empties the stored one: see vote.go.
func (f *Files) SetAll(pairs map[string][]byte) error {
	inline, others := map[string][]byte{}, make(map[string][]byte, len(pairs))
	for key, value := range pairs {
		if format.IsRaftKey(key) && len(value) <= maxInline {
			inline[key] = append([]byte{}, value...)
		} else {
			others[key] = value
		}
	}
	if f.outdatesCandidate(pairs) {
		inline[format.VoteCandidateKey] = []byte{}
	}
	if len(others) > 0 {
		f.setting.Lock()
		defer f.setting.Unlock()
		if err := f.storeLocked(others); err != nil {
			return err
		}
	}
	// Where the meta file has one of the others, the new value stays hidden until that file gives the key up.
	return f.meta.update(0, func(m *format.Meta) { m.Keys = without(merged(m.Keys, inline), others) })
}

// storeLocked makes pairs durable in the cheapest way that keeps the keys file
// small and the values file at most half dead.
func (f *Files) storeLocked(pairs map[string][]byte) error {
	// After a failed update, the keys file may name bytes that f takes for unused.
	err := f.keys.do((*Pair).Level)
	if err != nil || len(pairs) == 0 {
		return err
	}
	recent := merged(f.table.recent, pairs)
	if f.table.wasteful(recent) {
		// Reclaiming can wait for a later call, as it must on a full disk.
		err := f.rewriteLocked(recent, false)
		if err == nil || errors.Is(err, errs.ErrFailed) || errors.Is(err, errs.ErrCorrupt) {
			return err
		}
	}
	change := f.table.sequel()
	switch {
	case fitsKeysFile(recent):
		for key, value := range pairs {
			recent[key] = append([]byte{}, value...)
		}
		change.recent = recent
	case f.table.Length == 0:
		return f.rewriteLocked(recent, true)
	default:
		if err := change.append(recent); err != nil {
			return err
		}
	}
	if err := f.keys.update(0, change.describe); err != nil {
		return err
	}
	f.show(func() { f.table.merge(change) })
	return nil
}

func fitsKeysFile(keys map[string][]byte) bool {
	size := 0
	for key, value := range keys {
		size += len(key) + len(value)
		if size > maxRecentBytes {
			return false
		}
	}
	return len(keys) <= maxRecentKeys
}

// describe makes k the keys file that leads to t.
func (t *table) describe(k *format.Keys) { k.Keys, k.Values = t.recent, t.ValuesRef }

// rewriteLocked replaces the values file with one that has recent, and those of the old one's
// keys that nothing hides. If fresh is set, it replaces the keys file too.
func (f *Files) rewriteLocked(recent map[string][]byte, fresh bool) error {
	if err := f.RaiseFlags(format.FlagValues); err != nil {
		return err
	}
	next, err := f.table.rewrite(recent, merged(recent, f.inline()))
	if err != nil {
		return err
	}
	if fresh { // with room for all the recent keys that it can come to hold
		err = f.keys.replace(format.FlagValues, maxRecentBytes+format.BlockSize, next.describe)
	} else {
		err = f.keys.update(0, next.describe)
	}
	unused := next
	if err == nil {
		f.show(func() { f.table, unused = next, f.table })
	}
	_ = unused.close()                   // it has been flushed
	if !errors.Is(err, errs.ErrFailed) { // after that, the keys file may name either
		_ = f.discardOtherLocked() // it only takes room, and the next rewrite or Open tries again
	}
	return err
}

// show lets change alter what Get finds.
func (f *Files) show(change func()) {
	f.showing.Lock()
	defer f.showing.Unlock()
	change()
	f.table.remap(f.mappings)
	f.valuesSize.Store(f.table.size)
}

func (f *Files) discardOtherLocked() error { return vfs.Discard(f.fs, f.table.other().Path()) }

// Scrub writes the keys file and the values file afresh. Once it has returned
// nil, no file has a byte of a value that they held and that was overwritten. It
// needs room for a copy of both, and leaves a store without a values file so.
func (f *Files) Scrub() error {
	f.setting.Lock()
	defer f.setting.Unlock()
	if err := f.keys.do((*Pair).Level); err != nil {
		return err
	}
	next := f.table.sequel()
	next.recent = without(f.table.recent, f.inline())
	if f.table.Generation == 0 {
		if err := f.keys.replace(0, format.BlockSize, next.describe); err != nil {
			return err
		}
		f.show(func() { f.table = next })
	} else if err := f.rewriteLocked(next.recent, true); err != nil {
		return err
	}
	if !f.Flags().Has(format.FlagValues) {
		return nil
	}
	if err := f.discardOtherLocked(); err != nil {
		return err
	}
	return errs.Failed(f.fs.SyncDir(f.dir, format.FlushErase))
}

// merged returns a map with keys and with pairs, which win.
func merged(keys, pairs map[string][]byte) map[string][]byte {
	all := make(map[string][]byte, len(keys)+len(pairs))
	maps.Copy(all, keys)
	maps.Copy(all, pairs)
	return all
}

// without returns a map with those of keys that are not in drop.
func without(keys, drop map[string][]byte) map[string][]byte {
	keys = maps.Clone(keys)
	maps.DeleteFunc(keys, func(key string, _ []byte) bool {
		_, dropped := drop[key]
		return dropped
	})
	return keys
}
