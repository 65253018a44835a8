package offline

import (
	"bytes"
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
	// Keys and Uint64Keys name the stable keys besides raft's own, since Stable cannot list them.
	Keys, Uint64Keys []string
}

// Open returns the stores as they are now. Its Entries count the gaps too.
func (s RaftStores) Open(ctx context.Context) (*Source, error) {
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
	r := raftReader{ctx: ctx, read: s.Read, bounds: bounds, keys: keys}
	return &Source{Bounds: bounds, Entries: bounds.Last - bounds.First + 1, LastCheck: unchanged, reader: r}, nil
}

func (s RaftStores) look() (bounds Range, keys map[string][]byte, err error) {
	if bounds.First, err = s.Logs.FirstIndex(); err != nil {
		return bounds, nil, err
	}
	if bounds.Last, err = s.Logs.LastIndex(); err != nil {
		return bounds, nil, err
	}
	// For a missing key, stores give an error with raft's text, or a zero value.
	failed := func(err error) bool { return err != nil && err.Error() != errs.ErrKeyNotFound.Error() }
	keys = map[string][]byte{}
	for _, key := range slices.Concat([]string{format.VoteCandidateKey}, s.Keys) {
		value, err := s.Stable.Get([]byte(key))
		if failed(err) {
			return bounds, nil, fmt.Errorf("reading key %q: %w", key, err)
		}
		if err == nil && value != nil {
			keys[key] = bytes.Clone(value)
		}
	}
	for _, key := range slices.Concat([]string{format.TermKey, format.VoteTermKey}, s.Uint64Keys) {
		value, err := s.Stable.GetUint64([]byte(key))
		if failed(err) {
			return bounds, nil, fmt.Errorf("reading key %q: %w", key, err)
		}
		if err == nil {
			keys[key] = binary.BigEndian.AppendUint64(nil, value)
		}
	}
	return bounds, keys, nil
}

type raftReader struct {
	ctx    context.Context
	read   func(uint64, *raft.Log) error
	bounds Range
	keys   map[string][]byte
}

// Walk has to ask for every index, those in gaps too.
func (r raftReader) Walk(within Range, visit func(Entry) error) error {
	last := r.bounds.Last
	for index := max(within.First, r.bounds.First); index <= last; index++ {
		entry := new(raft.Log)
		err := r.read(index, entry)
		switch {
		case errors.Is(err, raft.ErrLogNotFound) && (index < last || last == 0):
			err = r.ctx.Err()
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

func (r raftReader) EachKey(visit func(key string, value []byte) error) error {
	return eachOf(r.keys, visit)
}
