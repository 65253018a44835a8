package offline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// RaftStores is any store, seen through raft's interfaces.
type RaftStores struct {
	Logs   raft.LogStore
	Stable raft.StableStore
	// Read stands in for Logs.GetLog.
	Read func(index uint64, entry *raft.Log) error
	// List, if set, names every stable key, and Flags are then the stable store's.
	List  func() ([]string, error)
	Flags format.Flags
	// Otherwise Keys and Uint64Keys name the stable keys besides raft's own.
	Keys, Uint64Keys []string
}

// Open returns the stores as they are now. Its Entries count the gaps too.
func (s RaftStores) Open(ctx context.Context) (*Source, error) {
	s.Flags &= format.FlagLittleEndian
	if s.List == nil {
		s.Keys = slices.Concat([]string{format.VoteCandidateKey}, s.Keys)
		s.Uint64Keys = slices.Concat([]string{format.TermKey, format.VoteTermKey}, s.Uint64Keys)
		s.findByteOrder(slices.Concat(s.Uint64Keys, s.Keys))
	}
	bounds, keys, err := s.look()
	if err != nil {
		return nil, err
	}
	unchanged := func() error {
		boundsNow, keysNow, err := s.look()
		if err == nil && (boundsNow != bounds || !maps.EqualFunc(keysNow, keys, bytes.Equal)) {
			err = errors.New("the source changed while it was copied: stop raft first")
		}
		return err
	}
	return &Source{
		Bounds: bounds, Entries: bounds.Last - bounds.First + 1, Flags: s.Flags, LastCheck: unchanged,
		eachEntry: func(from uint64, visit func(Entry) error) error { return s.walk(ctx, bounds, from, visit) },
		eachKey:   eachOf(keys),
	}, nil
}

// findByteOrder looks among the keys for one that shows how the stable store makes numbers of bytes.
// With the same order, it does not matter which of them are numbers.
func (s *RaftStores) findByteOrder(keys []string) {
	for _, key := range keys {
		value, _ := s.Stable.Get([]byte(key)) // look reports an error
		if bytes.Equal(value, format.Turned(value)) {
			continue
		}
		number, err := s.Stable.GetUint64([]byte(key))
		for _, flags := range []format.Flags{0, format.FlagLittleEndian} {
			if err == nil && flags.ByteOrder().Uint64(value) == number {
				s.Flags, s.List = flags, func() ([]string, error) { return keys, nil }
				return
			}
		}
	}
}

// look returns the bounds of the log and the stable keys.
func (s RaftStores) look() (Range, map[string][]byte, error) {
	first, firstErr := s.Logs.FirstIndex()
	last, err := s.Logs.LastIndex()
	names, read := slices.Concat(s.Keys, s.Uint64Keys), s.bytesOrNumber
	if s.List != nil && err == nil {
		names, err = s.List()
		read = s.bytes
	}
	if firstErr != nil || err != nil {
		return Range{}, nil, cmp.Or(firstErr, err)
	}
	keys := map[string][]byte{}
	for _, key := range names {
		value, err := read(key)
		if err != nil {
			return Range{}, nil, fmt.Errorf("reading key %q: %w", key, err)
		}
		if value != nil {
			keys[key] = s.Flags.TurnTerm(key, value)
		}
	}
	return Range{First: first, Last: last}, keys, nil
}

// isMissing is for a key. Stores give an error with raft's text for that, or else a zero value.
func isMissing(err error) bool { return err != nil && err.Error() == errs.ErrKeyNotFound.Error() }

// bytes returns nil for a missing key.
func (s RaftStores) bytes(key string) ([]byte, error) {
	value, err := s.Stable.Get([]byte(key))
	if isMissing(err) {
		return nil, nil
	}
	return bytes.Clone(value), err
}

// bytesOrNumber is for a store that keeps numbers apart, or as text. A key that it does not have
// in the way in which it was named may be there in the other.
func (s RaftStores) bytesOrNumber(key string) ([]byte, error) {
	namedNumber := slices.Contains(s.Uint64Keys, key)
	value, err := s.bytes(key)
	if !namedNumber && (err != nil || value != nil) {
		return value, err
	}
	number, err := s.Stable.GetUint64([]byte(key))
	if isMissing(err) {
		return value, nil
	}
	if err == nil && number == 0 && (!namedNumber || value != nil && string(value) != "0") {
		return value, nil
	}
	return binary.BigEndian.AppendUint64(nil, number), err
}

// walk has to ask for every index, those in gaps too.
func (s RaftStores) walk(ctx context.Context, bounds Range, from uint64, visit func(Entry) error) error {
	last := bounds.Last
	for index := max(from, bounds.First); index <= last; index++ {
		entry := new(raft.Log)
		err := s.Read(index, entry)
		switch {
		case errors.Is(err, raft.ErrLogNotFound) && index == bounds.First && index > 0:
			err = fmt.Errorf("the source hides its first entry, %d, as a lowtide store does below a gap: "+
				"pass the store itself, without a LogCache or another wrapper", index)
		case errors.Is(err, raft.ErrLogNotFound) && (index < last || last == 0):
			err = ctx.Err()
		case err != nil:
			err = fmt.Errorf("reading entry %d: %w", index, err)
		case entry.Index != index:
			err = fmt.Errorf("the source gave entry %d for entry %d", entry.Index, index)
		default:
			err = visit(Entry{Log: entry, Stored: entry.AppendedAt})
		}
		if err != nil || index == last {
			return err
		}
	}
	return nil
}
