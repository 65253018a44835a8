package meta

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
)

// minWaste spares a small file from being written afresh every few calls.
const minWaste = 256 << 10

// place is where a record lies.
type place struct{ offset, size int64 }

// valueTable finds the live record of each key in a file. It holds the keys in memory,
// and leaves the values on the disk.
//
// forget and Merge change it, and must run beside no other call.
type valueTable struct {
	ValuesFile
	places map[string]place
	live   int64 // the sum of the sizes in places
}

func newTable(f ValuesFile) *valueTable {
	return &valueTable{ValuesFile: f, places: map[string]place{}}
}

// loadTable reads and checks every key in f, and no value.
func loadTable(f ValuesFile) (*valueTable, error) {
	t := newTable(f)
	err := f.scan(func(_ *reader, offset int64, head format.ValueHead) error {
		t.put(head.Key, place{offset, head.Size()})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *valueTable) put(key string, at place) {
	t.live += at.size - t.places[key].size
	t.places[key] = at
}

// forget makes key's record dead, because it has a newer value elsewhere.
func (t *valueTable) forget(key string) {
	t.live -= t.places[key].size
	delete(t.places, key)
}

// merge takes in the records that Append returned.
func (t *valueTable) merge(added *valueTable) {
	t.ValuesFile = added.ValuesFile
	for key, at := range added.places {
		t.put(key, at)
	}
}

// Keys returns the live keys, in no order.
func (t *valueTable) Keys() []string { return slices.Collect(maps.Keys(t.places)) }

// Get reads key's value from the disk, and checks it.
func (t *valueTable) Get(key string) (value []byte, found bool, err error) {
	at, found := t.places[key]
	if !found {
		return nil, false, nil
	}
	err = t.read(at.size, func(r *reader) error {
		value, err = t.valueAt(r, key, at)
		return err
	})
	return value, err == nil, err
}

// valueAt returns a value that lasts until r is used again.
func (t *valueTable) valueAt(r *reader, key string, at place) ([]byte, error) {
	head, err := r.head(at.offset, at.size)
	if err == nil && head.Key != key {
		err = format.ErrInvalid
	}
	if err != nil {
		return nil, t.blame(err, at.offset, badHead)
	}
	value, err := r.value(at.offset, head)
	return value, t.blame(err, at.offset, badValue)
}

// some returns copies of the values of the first n keys, which take a few megabytes. Those in newer come from there.
func (t *valueTable) some(keys []string, newer map[string][]byte) (values map[string][]byte, n int, err error) {
	const mostBytes = 4 << 20
	values = map[string][]byte{}
	var stored []string
	for size := int64(0); n < len(keys) && size < mostBytes; n++ {
		if value, found := newer[keys[n]]; found {
			values[keys[n]] = bytes.Clone(value)
		} else if at, found := t.places[keys[n]]; found {
			stored, size = append(stored, keys[n]), size+at.size
		}
	}
	slices.SortFunc(stored, func(a, b string) int { return cmp.Compare(t.places[a].offset, t.places[b].offset) })
	err = t.read(readAhead, func(r *reader) error {
		for _, key := range stored {
			value, err := t.valueAt(r, key, t.places[key])
			if err != nil {
				return err
			}
			values[key] = bytes.Clone(value)
		}
		return nil
	})
	return values, n, err
}

// inTurns visits keys in order, with the values that some gives for the first few at a time.
func inTurns(keys []string, some func([]string) (map[string][]byte, int, error), visit func(string, []byte) error) error {
	for len(keys) > 0 {
		values, n, err := some(keys)
		if err != nil {
			return err
		}
		for _, key := range keys[:n] {
			if err := visit(key, values[key]); err != nil {
				return err
			}
		}
		keys = keys[n:]
	}
	return nil
}

// each visits the live keys that are wanted, with values that are checked and
// that last only as long as the visit.
func (t *valueTable) each(wanted func(key string) bool, visit func(key string, value []byte) error) error {
	return t.scan(func(r *reader, offset int64, head format.ValueHead) error {
		if at, live := t.places[head.Key]; !live || at.offset != offset || !wanted(head.Key) {
			return nil
		}
		value, err := r.value(offset, head)
		if err != nil {
			return t.blame(err, offset, badValue)
		}
		return visit(head.Key, value)
	})
}

// wasteful reports whether, with pairs set, the file would have more dead bytes
// than live ones. Writing it afresh only then costs at most one more write of
// each byte that is set.
func (t *valueTable) wasteful(pairs map[string][]byte) bool {
	kept, added := t.sizesWith(pairs)
	return t.Length-kept > max(kept+added, minWaste)
}

// sizesWith returns the size of the live records that pairs do not replace, and
// the size of the records for pairs.
func (t *valueTable) sizesWith(pairs map[string][]byte) (kept, added int64) {
	kept = t.live
	for key, value := range pairs {
		kept -= t.places[key].size
		added += format.ValueHeaderSize + int64(len(key)+len(value))
	}
	return kept, added
}
