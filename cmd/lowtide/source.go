package main

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
)

// source is a log as it was when it was opened for reading. It is a bolt file or a
// store. Once a store shows damage, reading goes on with what a survey of it finds.
type source struct {
	app    *app
	path   string
	bolt   *boltfile.File
	store  *private.Store
	survey *offline.Survey // its findings outlast Close
}

// wholeLog is the range of every index.
var wholeLog = offline.Range{Last: offline.Unknown}

// errEnough, from a visit, ends a walk without an error.
var errEnough = errors.New("enough")

func (a *app) openSource(ctx context.Context, path string) (*source, error) {
	s := &source{app: a, path: path}
	var err error
	if storedir.IsBolt(disk, path) {
		s.bolt, err = boltfile.Open(path, false)
	} else if s.store, err = openToRead(path); offline.IsDamage(err) {
		s.store = nil
		s.survey, err = a.survey(ctx, path)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close has no error to give, since nothing was written.
func (s *source) Close() {
	if s.bolt != nil {
		_ = s.bolt.Close()
	}
	if s.store != nil {
		_ = s.store.Close()
	}
	if s.survey != nil {
		_ = s.survey.Close()
	}
}

// bounds returns the first and last index, and false for an empty log.
func (s *source) bounds() (offline.Range, bool) {
	switch {
	case s.bolt != nil:
		return offline.Range{First: s.bolt.First, Last: s.bolt.Last}, s.bolt.Entries > 0
	case s.survey != nil:
		bounds, entries := s.survey.Readable()
		return bounds, entries > 0
	}
	log := s.store.Log.Visible().Log
	return offline.Range{First: log.First(), Last: log.Last()}, !log.Empty()
}

// walk visits the entries within a range, in their stored form. It gives errs.ErrChanged
// if a running node frees one before it is read.
func (s *source) walk(ctx context.Context, within offline.Range, visit func(offline.Entry) error) error {
	var failure error // visit's own, which says nothing about the log
	each := func(entry offline.Entry) error {
		if entry.Index > within.Last {
			return errEnough
		}
		if failure = ctx.Err(); failure == nil {
			failure = visit(entry)
		}
		within.First = entry.Index + 1
		return failure
	}
	var err error
	switch {
	case s.bolt != nil: // it has no time but the leader's
		err = s.bolt.Walk(within.First, func(entry *raft.Log) error { return each(offline.Entry{Log: entry, Stored: entry.AppendedAt}) })
	case s.survey != nil:
		err = s.survey.Walk(within, each)
	default:
		err = s.store.Walk(within.First, within.Last, func(entry *raft.Log, stored time.Time) error {
			return each(offline.Entry{Log: entry, Stored: stored})
		})
		if failure == nil && offline.IsDamage(err) {
			if s.survey, err = s.app.survey(ctx, s.path); err == nil {
				err = s.survey.Walk(within, each)
			}
		}
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// warnOfDamage ends a command that has read the source.
func (s *source) warnOfDamage() error { return s.app.warnOfDamage(s.path, s.survey) }

// untilSteady repeats read, which opens a log, for as long as a running node frees the
// entries under it.
func untilSteady(read func() error) error {
	const tries = 100
	for range tries {
		if err := read(); !errors.Is(err, errs.ErrChanged) {
			return err
		}
	}
	return errors.New("the log changes faster than it can be read: try again")
}
