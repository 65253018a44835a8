package meta

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Damage is a damaged place in a values file.
type Damage struct {
	Offset  int64
	Problem string
}

// SalvageValues returns the keys in f whose newest value can be read and is provably the
// newest, and the damage that costs the others. newer has the keys with a later
// value elsewhere, which are left out.
//
// A damaged value costs its key. A damaged key may have been any key, so it puts
// every record before it in doubt, and only those after it are kept.
func SalvageValues(f ValuesFile, newer map[string][]byte) (map[string][]byte, []Damage, error) {
	s := salvager{sound: map[string][]byte{}, spoiled: map[string]Damage{}, newer: newer}
	if f.Length == 0 {
		return s.sound, nil, nil
	}
	file, err := f.FS.Open(f.Path(), vfs.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, []Damage{{Problem: missing}}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, nil, err
	}
	if size < f.Length {
		return nil, []Damage{{size, cutShort}}, nil
	}

	r := &reader{ValuesFile: f, file: file, ahead: readAhead}
	for offset := int64(0); offset < f.Length; {
		step, err := s.take(r, offset)
		if err != nil {
			return nil, append(s.damage, Damage{offset, fmt.Sprintf("it cannot be read from here on (%v)", err)}), nil
		}
		offset += step
	}
	damage := slices.AppendSeq(s.damage, maps.Values(s.spoiled))
	slices.SortFunc(damage, func(a, b Damage) int { return cmp.Compare(a.Offset, b.Offset) })
	return s.sound, damage, nil
}

type salvager struct {
	newer   map[string][]byte
	sound   map[string][]byte
	spoiled map[string]Damage // the keys whose latest value so far is damaged
	damage  []Damage          // to keys
	astray  bool              // no record has checked out since the last of those
}

// take deals with what lies at offset, and returns how far on to look next.
func (s *salvager) take(r *reader, offset int64) (step int64, err error) {
	head, err := r.head(offset, format.MaxValueHead)
	if errors.Is(err, format.ErrInvalid) {
		if !s.astray {
			s.astray, s.damage = true, append(s.damage, Damage{offset, badHead})
			clear(s.sound)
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
	switch value, err := r.value(offset, head); {
	case err == nil:
		s.sound[head.Key] = bytes.Clone(value)
		delete(s.spoiled, head.Key)
	case errors.Is(err, format.ErrInvalid):
		s.spoiled[head.Key] = Damage{offset, fmt.Sprintf("the value of key %+q does not check out", head.Key)}
		delete(s.sound, head.Key)
	default:
		return 0, err
	}
	return head.Size(), nil
}
