package meta

import (
	"bytes"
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
	inline, others := map[string][]byte{}, map[string][]byte{}
	for key, value := range pairs {
		if format.IsRaftKey(key) && len(value) <= maxInline {
			inline[key] = value
		} else {
			others[key] = value
		}
	}
	if f.outdatesCandidate(pairs) {
		inline[format.VoteCandidateKey] = []byte{}
	}
	if len(others) > 0 {
		if err := f.setOthers(others); err != nil || len(inline) == 0 {
			return err
		}
	}
	return f.meta.update(func(m *format.Meta) bool {
		if hasAll(m.Keys, inline) {
			return false
		}
		m.Keys = withCopies(m.Keys, inline)
		return true
	})
}

// setOthers sets keys that do not go to the meta file.
func (f *Files) setOthers(pairs map[string][]byte) error {
	f.setting.Lock()
	defer f.setting.Unlock()
	// Where the meta file has one of them, the new value stays hidden until that
	// file gives the key up.
	var hidden []string
	for key := range f.meta.value.Load().Keys {
		if _, ok := pairs[key]; ok {
			hidden = append(hidden, key)
		}
	}
	if err := f.storeLocked(pairs); err != nil || len(hidden) == 0 {
		return err
	}
	return f.meta.update(func(m *format.Meta) bool {
		m.Keys = maps.Clone(m.Keys)
		for _, key := range hidden {
			delete(m.Keys, key)
		}
		return true
	})
}

// storeLocked makes pairs durable in the cheapest way that keeps the keys file
// small and the values file at most half dead.
func (f *Files) storeLocked(pairs map[string][]byte) error {
	// After a failed update, the keys file may name bytes that f takes for unused.
	if err := f.keys.level(); err != nil || hasAll(f.recent, pairs) {
		return err
	}
	recent := make(map[string][]byte, len(f.recent)+len(pairs))
	maps.Copy(recent, f.recent)
	maps.Copy(recent, pairs)

	if f.table.wasteful(recent) {
		// Reclaiming can wait for a later call, as it must on a full disk.
		err := f.rewriteLocked(recent, everyKey)
		if err == nil || errors.Is(err, errs.ErrFailed) || errors.Is(err, errs.ErrCorrupt) {
			return err
		}
	}
	switch {
	case fitsKeysFile(recent):
		return f.keepLocked(withCopies(f.recent, pairs))
	case f.table.Generation == 0:
		return f.rewriteLocked(recent, everyKey)
	default:
		return f.spillLocked(recent)
	}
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

// keepLocked makes recent the keys in the keys file.
func (f *Files) keepLocked(recent map[string][]byte) error {
	if err := f.keys.update(func(k *format.Keys) bool { k.Keys = recent; return true }); err != nil {
		return err
	}
	f.show(recent, f.table)
	return nil
}

// spillLocked appends recent to the values file, and empties the keys file of keys.
func (f *Files) spillLocked(recent map[string][]byte) error {
	added, err := f.table.Append(recent)
	if err != nil {
		return err
	}
	err = f.keys.update(func(k *format.Keys) bool { k.Keys, k.Values = nil, added.ValuesRef; return true })
	if err != nil {
		return err
	}
	f.showing.Lock()
	defer f.showing.Unlock()
	f.table.merge(added)
	f.showLocked(nil, f.table)
	return nil
}

// rewriteLocked replaces the keys file and the values file. The new values file
// has recent, and those of the old one's live keys that are wanted.
func (f *Files) rewriteLocked(recent map[string][]byte, wanted func(key string) bool) error {
	if err := f.RaiseFlags(format.FlagValues); err != nil {
		return err
	}
	next, err := f.table.rewrite(recent, wanted)
	if err != nil {
		return err
	}
	// The keys file gets room for all the recent keys that it can come to hold.
	err = f.keys.replace(format.FlagValues, maxRecentBytes+format.BlockSize, func(k *format.Keys) {
		k.Keys, k.Values = nil, next.ValuesRef
	})
	if errors.Is(err, errs.ErrFailed) {
		return err // the keys file may name either
	}
	if err == nil {
		f.show(nil, next)
	}
	_ = f.discardOtherLocked() // it only takes room, and the next rewrite or Open tries again
	return err
}

func (f *Files) discardOtherLocked() error { return vfs.Discard(f.table.FS, f.table.other().Path()) }

// Scrub writes the keys file and the values file afresh. Once it has returned
// nil, no file has a byte of a value that they held and that was overwritten. It
// needs room for a copy of both, and leaves a store without a values file so.
func (f *Files) Scrub() error {
	f.setting.Lock()
	defer f.setting.Unlock()
	if err := f.keys.level(); err != nil {
		return err
	}
	inline := f.meta.value.Load().Keys
	visible := func(key string) bool { _, hidden := inline[key]; return !hidden }
	recent := maps.Clone(f.recent)
	maps.DeleteFunc(recent, func(key string, _ []byte) bool { return !visible(key) })

	var err error
	if f.table.Generation != 0 {
		err = f.rewriteLocked(recent, visible)
	} else if err = f.keys.replace(0, format.BlockSize, func(k *format.Keys) { k.Keys = recent }); err == nil {
		f.show(recent, f.table)
	}
	if err != nil || !f.Flags().Has(format.FlagValues) {
		return err
	}
	if err := f.discardOtherLocked(); err != nil {
		return err
	}
	return errs.Failed(f.table.FS.SyncDir(f.table.Dir, format.FlushErase))
}

func everyKey(string) bool { return true }

// hasAll reports whether keys has each of pairs.
func hasAll(keys, pairs map[string][]byte) bool {
	for key, value := range pairs {
		if old, ok := keys[key]; !ok || !bytes.Equal(old, value) {
			return false
		}
	}
	return true
}

// withCopies returns a map with keys and with a copy of each of pairs.
func withCopies(keys, pairs map[string][]byte) map[string][]byte {
	next := make(map[string][]byte, len(keys)+len(pairs))
	maps.Copy(next, keys)
	for key, value := range pairs {
		next[key] = append([]byte{}, value...)
	}
	return next
}
