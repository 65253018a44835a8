package meta

import (
	"context"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
)

// convertBytes is how much Convert gathers for one write.
const convertBytes = 4 << 20

// KeyRing returns the key ring of an encrypted store, or nil. The caller must not change it.
//
// Nothing that is sealed can be read without it, so both small files have it, and a repair
// survives the loss of either.
func (f *Files) KeyRing() []byte {
	if ring := f.meta.value.Load().KeyRing; ring != nil {
		return ring
	}
	return f.keys.value.Load().KeyRing
}

// CurrentKeyRing is KeyRing as the disk has it now, for a reader beside a writer.
func (f *Files) CurrentKeyRing() ([]byte, error) {
	fresh, err := f.reread()
	if err != nil {
		return nil, err
	}
	return fresh.KeyRing(), nil
}

// SetKeyRing makes ring durable, together with format.FlagSealed.
func (f *Files) SetKeyRing(ring []byte) error {
	if err := f.meta.updateUnder(format.FlagSealed, func(m *format.Meta) bool { m.KeyRing = ring; return true }); err != nil {
		return err
	}
	return f.keys.updateUnder(format.FlagSealed, func(k *format.Keys) bool { k.KeyRing = ring; return true })
}

// OnlyRaftKeys reports whether no key has ever been stored outside the meta file.
func (f *Files) OnlyRaftKeys() bool {
	keys := f.keys.value.Load()
	return len(keys.Keys) == 0 && keys.Values == format.ValuesRef{}
}

// Convert replaces each value outside the meta file with what change makes of it, unless
// that is nil. Other calls that set those keys wait for it.
func (f *Files) Convert(ctx context.Context, change func(key string, value []byte) ([]byte, error)) error {
	f.setting.Lock()
	defer f.setting.Unlock()
	if err := f.keys.level(); err != nil {
		return err
	}
	keys := slices.AppendSeq(f.table.Keys(), maps.Keys(f.recent))
	slices.Sort(keys)
	changed, size := map[string][]byte{}, 0
	for i, key := range keys {
		value, err := f.Get(key)
		if err == nil {
			value, err = change(key, value)
		}
		if err != nil {
			return err
		}
		if value != nil {
			changed[key], size = value, size+len(key)+len(value)
		}
		if size >= convertBytes || i == len(keys)-1 {
			if err := f.storeLocked(changed); err != nil {
				return err
			}
			changed, size = map[string][]byte{}, 0
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
