package meta

import (
	"bytes"
	"maps"

	"github.com/lowtide/lowtide/internal/format"
)

// maxInline lets all three of raft's keys fit the meta file at once. A longer
// value goes to the keys file like any other.
const maxInline = 1024

func isRafts(key string) bool {
	return key == "CurrentTerm" || key == "LastVoteTerm" || key == "LastVoteCand"
}

// Get returns a key's value, which the caller must not change. The meta file
// wins where both files have the key.
func (f *Files) Get(key string) ([]byte, bool) {
	if value, ok := f.meta.value.Load().Keys[key]; ok {
		return value, true
	}
	value, ok := f.keys.value.Load().Keys[key]
	return value, ok
}

// All returns every key with its value, which the caller must not change.
func (f *Files) All() map[string][]byte {
	inline := f.meta.value.Load().Keys
	all := map[string][]byte{}
	maps.Copy(all, f.keys.value.Load().Keys)
	maps.Copy(all, inline)
	return all
}

// Set makes a copy of value durable under key.
func (f *Files) Set(key string, value []byte) error {
	if !isRafts(key) {
		return f.keys.update(func(k *format.Keys) bool { return put(&k.Keys, key, value) })
	}
	if len(value) <= maxInline {
		return f.meta.update(func(m *format.Meta) bool { return put(&m.Keys, key, value) })
	}
	// The new value stays hidden until the meta file gives the key up.
	var keysErr error
	err := f.meta.update(func(m *format.Meta) bool {
		keysErr = f.keys.update(func(k *format.Keys) bool { return put(&k.Keys, key, value) })
		if _, inline := m.Keys[key]; keysErr != nil || !inline {
			return false
		}
		m.Keys = maps.Clone(m.Keys)
		delete(m.Keys, key)
		return true
	})
	if keysErr != nil {
		return keysErr
	}
	return err
}

// put replaces *keys with a copy that has value under key, and reports whether
// that is a change.
func put(keys *map[string][]byte, key string, value []byte) bool {
	if old, ok := (*keys)[key]; ok && bytes.Equal(old, value) {
		return false
	}
	next := make(map[string][]byte, len(*keys)+1)
	maps.Copy(next, *keys)
	next[key] = append([]byte{}, value...)
	*keys = next
	return true
}

// Holds returns the holds, sorted by name. The caller must not change them.
func (f *Files) Holds() []format.Hold { return f.keys.value.Load().Holds }

// SetHolds makes holds, sorted by name, the store's durable holds.
func (f *Files) SetHolds(holds []format.Hold) error {
	return f.keys.update(func(k *format.Keys) bool { k.Holds = holds; return true })
}
