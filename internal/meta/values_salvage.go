package meta

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// Salvaged is what can be read of a values file. It keeps no value in memory.
type Salvaged struct{ *valueTable }

// Bytes is the size of the records that were kept.
func (s Salvaged) Bytes() int64 { return s.live }

// EachKey visits in order the keys that were kept, and those in newer. They have checked out, so
// damage now means that a writer has replaced the file, and gives errs.ErrChanged.
func (s Salvaged) EachKey(newer map[string][]byte, visit func(key string, value []byte) error) error {
	keys := slices.AppendSeq(s.Keys(), maps.Keys(newer))
	slices.Sort(keys)
	return inTurns(slices.Compact(keys), func(keys []string) (map[string][]byte, int, error) {
		values, n, err := s.some(keys, newer)
		if errors.Is(err, errs.ErrCorrupt) {
			err = fmt.Errorf("%s: %w", s.Path(), errs.ErrChanged)
		}
		return values, n, err
	}, visit)
}

// NoneSalvaged has no key.
func NoneSalvaged() Salvaged { return Salvaged{newTable(ValuesFile{})} }

// SalvageValues returns the keys in f whose newest value can be read and is provably the
// newest, and the damage that costs the others. newer has the keys with a later
// value elsewhere, which are left out.
//
// A damaged value costs its key. A damaged key may have been any key, so it puts
// every record before it in doubt, and only those after it are kept.
func SalvageValues(f ValuesFile, newer map[string][]byte) (Salvaged, []*errs.CorruptError, error) {
	s := salvager{sound: newTable(f), spoiled: map[string]*errs.CorruptError{}, newer: newer}
	err := f.read(readAhead, func(r *reader) error {
		for offset := int64(0); offset < f.Length; {
			step, err := s.take(r, offset)
			if err != nil {
				return errs.Corrupt(f.Path(), offset, fmt.Sprintf("it cannot be read from here on (%v)", err))
			}
			offset += step
		}
		return nil
	})
	if fatal, ok := errors.AsType[*errs.CorruptError](err); ok {
		return NoneSalvaged(), append(s.damage, fatal), nil
	}
	if err != nil {
		return NoneSalvaged(), nil, err
	}
	damage := slices.AppendSeq(s.damage, maps.Values(s.spoiled))
	slices.SortFunc(damage, func(a, b *errs.CorruptError) int { return cmp.Compare(a.Offset, b.Offset) })
	return Salvaged{s.sound}, damage, nil
}

type salvager struct {
	newer   map[string][]byte
	sound   *valueTable
	spoiled map[string]*errs.CorruptError // the keys whose latest value so far is damaged
	damage  []*errs.CorruptError          // to keys
	astray  bool                          // no record has checked out since the last of those
}

// take deals with what lies at offset, and returns how far on to look next.
func (s *salvager) take(r *reader, offset int64) (step int64, err error) {
	head, err := r.head(offset, format.MaxValueHead)
	if errors.Is(err, format.ErrInvalid) {
		if !s.astray {
			s.astray, s.damage = true, append(s.damage, errs.Corrupt(r.Path(), offset, badHead))
			s.sound = newTable(r.ValuesFile)
		}
		return 1, nil
	}
	if err != nil {
		return 0, err
	}
	s.astray = false
	if _, dead := s.newer[head.Key]; dead {
		return head.Size(), nil
	}
	switch _, err := r.value(offset, head); {
	case err == nil:
		s.sound.put(head.Key, place{offset, head.Size()})
		delete(s.spoiled, head.Key)
	case errors.Is(err, format.ErrInvalid):
		why := fmt.Sprintf("the value of key %+q does not check out", head.Key)
		s.spoiled[head.Key] = errs.Corrupt(r.Path(), offset, why)
		s.sound.forget(head.Key)
	default:
		return 0, err
	}
	return head.Size(), nil
}
