package meta

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Salvaged is what can be read of a values file. It keeps no value in memory. The zero value has no key.
type Salvaged struct{ kept table }

// Bytes is the size of the records that were kept.
func (s Salvaged) Bytes() int64 { return s.kept.live }

// EachKey visits in order the keys that were kept, and those in newer. They have checked out, so
// damage now means that a writer has replaced the file, and gives errs.ErrChanged.
func (s Salvaged) EachKey(newer map[string][]byte, visit func(key string, value []byte) error) error {
	changed := func(err error) error {
		if errors.Is(err, errs.ErrCorrupt) {
			return fmt.Errorf("%s: %w", s.kept.Path(), errs.ErrChanged)
		}
		return err
	}
	if err := s.kept.open(vfs.Read); err != nil {
		return changed(err)
	}
	defer s.kept.close()
	r := s.kept.reader(nearAhead)
	for _, key := range s.kept.names(newer) {
		value, err := r.get(key, newer)
		if err != nil {
			return changed(err)
		}
		if err := visit(key, bytes.Clone(value)); err != nil {
			return err
		}
	}
	return nil
}

// SalvageValues returns the keys in f whose newest value can be read and is provably the
// newest, and the damage that costs the others. newer has the keys with a later
// value elsewhere, which are left out.
//
// A damaged value costs its key. A damaged key may have been any key, so it puts
// every record before it in doubt, and only those after it are kept.
func SalvageValues(f ValuesFile, newer map[string][]byte) (Salvaged, []*errs.CorruptError, error) {
	t := table{ValuesFile: f, places: map[string]place{}}
	err := t.open(vfs.Read)
	if lost, ok := errors.AsType[*errs.CorruptError](err); ok {
		return Salvaged{}, []*errs.CorruptError{lost}, nil
	}
	if err != nil {
		return Salvaged{}, nil, err
	}
	defer t.close()

	r := t.reader(scanAhead)
	spoiled := map[string]*errs.CorruptError{} // the keys whose latest value so far is damaged
	take := func(at place, head format.ValueHead) error {
		if _, dead := newer[head.Key]; dead {
			return nil
		}
		value, err := r.bytes(at.offset+head.ValueOffset(), head.Length)
		if err == nil && head.Matches(value) {
			t.put(head.Key, at)
			delete(spoiled, head.Key)
		} else {
			t.forget(head.Key)
			spoiled[head.Key] = errs.Corrupt(f.Path(), at.offset, fmt.Sprintf("the value of key %+q does not check out", head.Key))
		}
		return err
	}
	var damage []*errs.CorruptError
	for from := int64(0); from < f.Length; {
		end, err := r.scan(from, take)
		if err != nil && !errors.Is(err, format.ErrInvalid) {
			why := fmt.Sprintf("it cannot be read from here on (%v)", err)
			return Salvaged{}, append(damage, errs.Corrupt(f.Path(), end, why)), nil
		}
		if err != nil && (end > from || from == 0) { // otherwise the last damage goes on
			damage = append(damage, errs.Corrupt(f.Path(), end, badHead))
			t.places, t.live = map[string]place{}, 0
		}
		from = end + 1
	}
	damage = slices.AppendSeq(damage, maps.Values(spoiled))
	slices.SortFunc(damage, func(a, b *errs.CorruptError) int { return cmp.Compare(a.Offset, b.Offset) })
	return Salvaged{t}, damage, nil
}
