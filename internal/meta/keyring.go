package meta

import "github.com/lowtide/lowtide/internal/format"

// convertBytes is how much one Convert reads.
const convertBytes = 1 << 20

// KeyRing returns the key ring of an encrypted store, or nil. The caller must not change it.
//
// Nothing that is sealed can be read without it, so both small files have it, and a repair
// survives the loss of either.
func (f *Files) KeyRing() []byte {
	return format.NewerRing(f.meta.value.Load().KeyRing, f.keys.value.Load().KeyRing)
}

// CurrentKeyRing is KeyRing as the disk has it now, for a reader beside a writer.
func (f *Files) CurrentKeyRing() ([]byte, error) {
	fresh, err := f.reread()
	if err != nil {
		return nil, err
	}
	return fresh.KeyRing(), nil
}

// SetKeyRing makes ring durable, together with the flags that it needs. No image has an earlier ring afterwards.
func (f *Files) SetKeyRing(ring []byte) error {
	flags := format.FlagSealed | format.RingFlags(ring)
	if err := f.meta.updateAll(flags, func(m *format.Meta) { m.KeyRing = ring }); err != nil {
		return err
	}
	return f.keys.updateAll(flags, func(k *format.Keys) { k.KeyRing = ring })
}

// OnlyRaftKeys reports whether no key has ever been stored outside the meta file.
func (f *Files) OnlyRaftKeys() bool {
	keys := f.keys.value.Load()
	return len(keys.Keys) == 0 && keys.Values == format.ValuesRef{}
}

// Convert replaces the values of the first few of keys with what change makes of them, unless
// that is nil, in one write. It returns the other keys. Other calls that set keys outside the
// meta file wait for it, and change must leave those in the meta file alone.
func (f *Files) Convert(keys []string, change func(key string, value []byte) ([]byte, error)) ([]string, error) {
	f.setting.Lock()
	defer f.setting.Unlock()
	changed, rest := map[string][]byte{}, keys
	for size := 0; size < convertBytes && len(rest) > 0; rest = rest[1:] {
		value, err := f.Get(rest[0])
		if err == nil {
			size += len(rest[0]) + len(value) + format.SealOverhead
			value, err = change(rest[0], value)
		}
		if err != nil {
			return keys, err
		}
		if value != nil {
			changed[rest[0]] = value
		}
	}
	if err := f.storeLocked(changed); err != nil {
		return keys, err
	}
	return rest, nil
}
