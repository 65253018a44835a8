package meta

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// tornLooks is how often a small file must look damaged to a reader, because an
// update in flight can tear first one side and then the other under it.
const tornLooks = 4

// inline returns the keys in the meta file, which hide any others.
func (f *Files) inline() map[string][]byte { return f.meta.value.Load().Keys }

// recent returns the keys in the keys file, which hide those in the values file.
func (f *Files) recent() map[string][]byte {
	f.showing.RLock()
	defer f.showing.RUnlock()
	return f.table.recent
}

// Get returns a copy of key's value, or errs.ErrKeyNotFound.
func (f *Files) Get(key string) (value []byte, err error) {
	value, found := f.inline()[key]
	if !found {
		value, found = f.recent()[key]
	}
	if found {
		return bytes.Clone(value), nil
	}
	err = f.consult(func(t *table) error {
		value, found = t.quickGet(key)
		if found {
			return nil
		}
		value, err = t.reader(0).get(key, f.inline()) // a rewrite drops a key that has just moved there
		return err
	})
	return value, err
}

// EachKey visits every key in order, with a value that lasts only as long as the visit. It has
// few values in memory at a time, and holds no lock during a visit.
func (f *Files) EachKey(visit func(key string, value []byte) error) error {
	const turnBytes = 128 << 10
	buffer := []byte{} // an empty value is not nil
	var values [][]byte
	keys, err := f.Names()
	for err == nil && len(keys) > 0 {
		values, buffer = values[:0], buffer[:0] // not in read, which goes on where it was if it runs again
		err = f.consult(func(t *table) error {
			r := t.reader(nearAhead)
			for len(buffer) < turnBytes && len(values) < len(keys) {
				value, err := r.get(keys[len(values)], f.inline())
				if err != nil {
					return err
				}
				buffer = append(buffer, value...)
				values = append(values, slices.Clip(buffer[len(buffer)-len(value):]))
			}
			return nil
		})
		for i := 0; err == nil && i < len(values); i++ {
			err = visit(keys[i], values[i])
		}
		keys = keys[len(values):]
	}
	return err
}

// Names returns every key, sorted.
func (f *Files) Names() (names []string, err error) {
	err = f.consult(func(t *table) error {
		names = t.names(f.inline())
		return nil
	})
	return names, err
}

// VerifyEach reads the files again from the disk, and gives check a copy of each value outside the
// meta file. It runs beside other calls and blocks none.
func (f *Files) VerifyEach(ctx context.Context, check func(key string, value []byte) error) error {
	fresh, err := f.reread()
	if err != nil {
		return err
	}
	visit := func(key string, value []byte) error { return cmp.Or(ctx.Err(), check(key, bytes.Clone(value))) }
	return fresh.consult(func(t *table) error {
		for key, value := range t.recent {
			if err := visit(key, value); err != nil {
				return err
			}
		}
		return t.eachRecord(nil, visit)
	})
}

func (f *Files) reread() (fresh *Files, err error) {
	for range tornLooks {
		fresh, err = Read(f.fs, f.dir)
		if !errors.Is(err, errs.ErrCorrupt) {
			break
		}
	}
	return fresh, err
}

// consult runs read, perhaps more than once, while the table stays as it is.
//
// A reader loads its table only here, so that Read is quick however many keys
// there are. A writer in another process may replace the values file at any time.
// That looks like damage, and the reader then moves on to the writer's keys.
func (f *Files) consult(read func(*table) error) error {
	if f.writable {
		f.showing.RLock()
		defer f.showing.RUnlock()
		return read(f.table)
	}
	f.showing.Lock()
	defer f.showing.Unlock()
	for {
		err := f.table.opened(read)
		if !errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		fresh, freshErr := f.reread()
		if freshErr != nil || fresh.table.Generation == f.table.Generation {
			return cmp.Or(freshErr, err)
		}
		f.table = fresh.table
		f.table.recent = merged(f.table.recent, fresh.inline())
	}
}

// opened runs read with the table open for reading, and loaded.
func (t *table) opened(read func(*table) error) error {
	if err := t.open(vfs.Read); err != nil {
		return err
	}
	defer t.close()
	if err := t.load(); err != nil {
		return err
	}
	return read(t)
}
