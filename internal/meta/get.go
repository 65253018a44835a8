package meta

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
)

// tornLooks is how often a small file must look damaged to a reader, because an
// update in flight can tear first one image and then the other under it.
const tornLooks = 4

// Get returns a copy of key's value, or errs.ErrKeyNotFound.
func (f *Files) Get(key string) ([]byte, error) {
	value, found := f.meta.value.Load().Keys[key]
	if found {
		return bytes.Clone(value), nil
	}
	err := f.consult(func() (err error) {
		value, found = f.recent[key]
		if found {
			value = bytes.Clone(value)
		} else {
			value, found, err = f.table.Get(key)
		}
		return err
	})
	if err == nil && !found {
		// A Scrub drops the copy of a key that has just moved to the meta file.
		value, found = f.meta.value.Load().Keys[key]
		if !found {
			return nil, errs.ErrKeyNotFound
		}
		value = bytes.Clone(value)
	}
	return value, err
}

// EachKey visits every key in order, with a copy of its value. It has few values in memory at a time.
func (f *Files) EachKey(visit func(key string, value []byte) error) error {
	keys, err := f.Names()
	if err != nil {
		return err
	}
	return inTurns(keys, func(keys []string) (values map[string][]byte, n int, err error) {
		err = f.consult(func() error {
			values, n, err = f.table.some(keys, f.recent)
			return err
		})
		return withCopies(values, f.meta.value.Load().Keys), n, err
	}, visit)
}

// Names returns every key, sorted.
func (f *Files) Names() (names []string, err error) {
	err = f.consult(func() error {
		names = slices.AppendSeq(f.table.Keys(), maps.Keys(f.recent))
		return nil
	})
	names = slices.AppendSeq(names, maps.Keys(f.meta.value.Load().Keys))
	slices.Sort(names)
	return slices.Compact(names), err
}

// Verify reads the files again from the disk, with every key and every live value.
// It runs beside other calls and blocks none.
func (f *Files) Verify(ctx context.Context) error {
	return f.VerifyEach(ctx, func(string, []byte) error { return nil })
}

// VerifyEach is Verify, and also gives check a copy of each value outside the meta file.
func (f *Files) VerifyEach(ctx context.Context, check func(key string, value []byte) error) error {
	fresh, err := f.reread()
	if err != nil {
		return err
	}
	return fresh.consult(func() error {
		visit := func(key string, value []byte) error { return cmp.Or(ctx.Err(), check(key, bytes.Clone(value))) }
		for key, value := range fresh.recent {
			if err := visit(key, value); err != nil {
				return err
			}
		}
		return fresh.table.each(everyKey, visit)
	})
}

func (f *Files) reread() (fresh *Files, err error) {
	for range tornLooks {
		fresh, err = Read(f.meta.spec.FS, f.dir)
		if !errors.Is(err, errs.ErrCorrupt) {
			break
		}
	}
	return fresh, err
}

// consult runs read, perhaps more than once, while f.recent and f.table stay as
// they are.
//
// A reader loads its table only here, so that Read is quick however many keys
// there are. A writer in another process may replace the values file at any time.
// That looks like damage, and the reader then moves on to the writer's keys.
func (f *Files) consult(read func() error) error {
	if f.keys.file != nil {
		f.showing.RLock()
		defer f.showing.RUnlock()
		return read()
	}
	f.showing.Lock()
	defer f.showing.Unlock()
	for {
		err := f.loadLocked()
		if err == nil {
			err = read()
		}
		if !errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		fresh, freshErr := f.reread()
		if freshErr != nil {
			return freshErr
		}
		if fresh.named.Generation == f.named.Generation {
			return err
		}
		f.recent, f.named, f.table = withCopies(fresh.recent, fresh.meta.value.Load().Keys), fresh.named, nil
	}
}

// loadLocked reads the keys of the values file, unless it has already.
func (f *Files) loadLocked() error {
	if f.table != nil {
		return nil
	}
	table, err := loadTable(f.named)
	if err == nil {
		f.showLocked(f.recent, table)
	}
	return err
}

func (f *Files) show(recent map[string][]byte, table *valueTable) {
	f.showing.Lock()
	defer f.showing.Unlock()
	f.showLocked(recent, table)
}

// showLocked makes recent and table what Get finds.
func (f *Files) showLocked(recent map[string][]byte, table *valueTable) {
	f.recent, f.table = recent, table
	for key := range recent {
		table.forget(key)
	}
}
