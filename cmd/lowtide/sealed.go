package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/seal"
)

// ringOf returns the key ring of a store that may be damaged, or nil if it is plain.
func (a *app) ringOf(ctx context.Context, path string) ([]byte, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	files, err := meta.Read(disk, path)
	if err == nil {
		return files.Ring(), nil
	}
	if !offline.IsDamage(err) {
		return nil, err
	}
	survey, err := a.survey(ctx, path)
	if err != nil {
		return nil, err
	}
	return survey.Ring, survey.Close()
}

// ring returns the key ring, or nil if the log is plain.
func (s *source) ring() []byte {
	switch {
	case s.store != nil:
		return s.store.Log.Meta().Ring()
	case s.survey != nil:
		return s.survey.Ring
	}
	return nil
}

// entryReader is a function that gives the size of a stored entry's data.
type entryReader func(*raft.Log) (int, error)

// reader returns an entryReader, which needs no key. With open it also decrypts the entry.
func (s *source) reader(ctx context.Context, keys lowtide.KeyWrapper, open bool) (entryReader, error) {
	encoded := s.ring()
	if !open || s.bolt != nil {
		ring, _ := seal.DecodeRing(encoded) // the zero Ring has sealed nothing
		return func(entry *raft.Log) (int, error) { return ring.DataSize(entry), nil }, nil
	}
	var opener seal.Opener = &seal.Late{Keys: keys, Ring: func() ([]byte, error) { return s.app.ringOf(ctx, s.path) }}
	if encoded != nil {
		var err error
		if opener, err = seal.Unlock(encoded, keys); err != nil {
			return nil, fmt.Errorf("the key ring of %s: %w", s.path, err)
		}
	}
	return func(entry *raft.Log) (int, error) {
		err := opener.OpenEntry(entry)
		if errors.Is(err, seal.ErrTampered) {
			s.app.warn("entry %d of %s: %v", entry.Index, s.path, err)
			return 0, errDamageShown
		}
		return len(entry.Data), err
	}, nil
}
