package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The stable keys of raft's vote.
const (
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
)

// The values of infoReport.Format.
const (
	storeFormat = "lowtide"
	boltFormat  = "raft-boltdb"
)

type infoReport struct {
	Path    string `json:"path"`
	Format  string `json:"format"`
	Damaged bool   `json:"damaged"`

	// VoteLost says that Term and Vote are unknown, or out of date.
	VoteLost bool   `json:"vote_lost"`
	Term     uint64 `json:"term"`
	Vote     *vote  `json:"vote"`

	FirstIndex  uint64 `json:"first_index"`
	FirstTerm   uint64 `json:"first_term"`
	LastIndex   uint64 `json:"last_index"`
	LastTerm    uint64 `json:"last_term"`
	Entries     uint64 `json:"entries"`
	CommitIndex uint64 `json:"commit_index"`

	RequestedMark uint64 `json:"requested_mark"`
	EffectiveMark uint64 `json:"effective_mark"`
	Barrier       uint64 `json:"barrier"`
	Holds         []hold `json:"holds"`
	Keys          []key  `json:"keys"`

	// Encryption is "off", "complete", or "partial" until Purge has sealed the rest.
	Encryption string `json:"encryption"`

	space
	Segments []segmentReport `json:"segments"`
	// Snapshots is nil without --snapshots.
	Snapshots []snapshotReport `json:"snapshots,omitzero"`
}

type vote struct {
	Term      uint64 `json:"term"`
	Candidate name   `json:"candidate"`
}

type hold struct {
	Name  name   `json:"name"`
	Index uint64 `json:"index"`
	Lost  bool   `json:"lost"`
}

// key leaves the value out: applications keep secrets there.
type key struct {
	Name  name `json:"name"`
	Bytes int  `json:"bytes"`
}

func (a *app) info() *cobra.Command {
	var snapshots string
	cmd := a.command("info PATH", "Show the term, the vote, the log's bounds, marks, holds and space",
		`Show the term, the vote, the log's bounds, marks, holds and space, with a picture
of the segments. It reads little, so it can miss damage that verify finds.
PATH may also be a raft-boltdb file.`,
		func(ctx context.Context, args []string) error {
			r := infoReport{Path: args[0], Holds: []hold{}, Keys: []key{}, Segments: []segmentReport{}}
			survey, err := r.read(ctx, a)
			if err == nil && snapshots != "" {
				r.Snapshots, err = describeSnapshots(snapshots)
			}
			if err == nil {
				err = a.report(r, func() { a.printInfo(r) })
			}
			if err != nil {
				return err
			}
			return cmp.Or(a.warnOfDamage(r.Path, survey), a.warnOfSnapshots(r.Path, snapshots, r.Snapshots))
		})
	cmd.Flags().StringVar(&snapshots, "snapshots", "", "also list the snapshots in `DIR`")
	return cmd
}

// read returns a survey, closed, if the store is damaged.
func (r *infoReport) read(ctx context.Context, a *app) (survey *offline.Survey, err error) {
	if storedir.IsBolt(disk, r.Path) {
		r.Format = boltFormat
		return nil, r.readBolt()
	}
	r.Format = storeFormat
	var segments []private.Segment
	err = untilSteady(func() (err error) {
		if segments, err = r.readStore(); errors.Is(err, raft.ErrLogNotFound) {
			return errs.ErrChanged // a running node has deleted an end of the log
		}
		return err
	})
	if offline.IsDamage(err) {
		if survey, err = a.survey(ctx, r.Path); err == nil {
			defer survey.Close()
			segments = r.readSurvey(survey)
		}
	}
	if err != nil {
		return nil, err
	}
	return survey, r.measure(segments)
}

func (r *infoReport) readBolt() error {
	file, err := boltfile.Open(r.Path, false)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := r.readEnds(file, file.First, file.Last, file.Entries); err != nil {
		return err
	}
	keys, err := file.Keys()
	if err != nil {
		return err
	}
	r.setKeys(keys, nil)
	info, err := disk.Stat(r.Path)
	if err != nil {
		return err
	}
	r.DiskBytes, r.LiveBytes = info.Size, file.LogBytes
	return r.measureFree(filepath.Dir(vfs.Resolve(disk, r.Path)))
}

func (r *infoReport) readEnds(log raft.LogStore, firstIndex, lastIndex, entries uint64) error {
	var first, last raft.Log
	if entries > 0 {
		if err := errors.Join(log.GetLog(firstIndex, &first), log.GetLog(lastIndex, &last)); err != nil {
			return err
		}
	}
	r.FirstIndex, r.FirstTerm, r.LastIndex, r.LastTerm, r.Entries = first.Index, first.Term, last.Index, last.Term, entries
	return nil
}

func (r *infoReport) readStore() ([]private.Segment, error) {
	opened, err := openToRead(r.Path)
	if err != nil {
		return nil, err
	}
	store := opened.API.(*lowtide.Store)
	defer store.Close()
	stats, segments := store.Stats(), opened.Segments()
	if err := r.readEnds(store, stats.FirstIndex, stats.LastIndex, stats.Entries); err != nil {
		return nil, err
	}
	if r.CommitIndex, err = store.GetCommitIndex(); err != nil {
		return nil, err
	}
	r.RequestedMark, r.EffectiveMark, r.Barrier = stats.RequestedMark, stats.EffectiveMark, stats.Barrier
	for _, h := range store.Holds() {
		r.addHold(format.Hold(h))
	}
	keys, err := opened.Log.Meta().All()
	r.setKeys(keys, opened.Log.Meta().Ring())
	return segments, err
}

func (r *infoReport) readSurvey(s *offline.Survey) []private.Segment {
	bounds, entries := s.Readable()
	r.Damaged, r.VoteLost = len(s.Damage) > 0, s.VoteLost
	r.FirstIndex, r.LastIndex, r.Entries, r.CommitIndex = bounds.First, bounds.Last, entries, min(s.Commit, bounds.Last)
	r.FirstTerm, _ = s.TermAt(bounds.First)
	r.LastTerm, _ = s.TermAt(bounds.Last)
	r.RequestedMark, r.EffectiveMark, r.Barrier = s.Marks.Requested, s.Marks.Effective, s.Marks.Barrier
	for _, h := range s.Holds {
		r.addHold(h)
	}
	r.setKeys(s.Keys, s.Ring)
	return s.Segments()
}

func (r *infoReport) addHold(h format.Hold) {
	r.Holds = append(r.Holds, hold{Name: name(h.Name), Index: h.Index, Lost: h.Lost})
}

func (r *infoReport) setKeys(keys map[string][]byte, encodedRing []byte) {
	ring, err := seal.DecodeRing(encodedRing)
	switch {
	case err != nil:
		r.Encryption = "off"
	case ring.Mixed:
		r.Encryption = "partial"
	default:
		r.Encryption = "complete"
	}
	r.Term = offline.Number(keys[offline.TermKey])
	if candidate := keys[voteCandidateKey]; len(candidate) > 0 {
		r.Vote = &vote{Term: offline.Number(keys[voteTermKey]), Candidate: name(candidate)}
	}
	for _, k := range slices.Sorted(maps.Keys(keys)) {
		if k != offline.TermKey && k != voteTermKey && k != voteCandidateKey {
			r.Keys = append(r.Keys, key{Name: name(k), Bytes: ring.ValueSize(keys[k])})
		}
	}
}

// measure accounts for the store's files.
func (r *infoReport) measure(segments []private.Segment) error {
	files, err := storedir.List(disk, r.Path)
	if err != nil {
		return err
	}
	for _, small := range []string{format.MetaName, format.KeysName, format.HistoryName, format.OddValuesName, format.EvenValuesName} {
		if info, err := disk.Stat(filepath.Join(r.Path, small)); err == nil {
			r.DiskBytes += info.Size
		}
	}
	for _, size := range files.Indexes {
		r.DiskBytes += size
	}
	for _, size := range files.Segments {
		r.DiskBytes += size
	}
	for _, s := range segments {
		drawn := describe(s)
		r.Segments = append(r.Segments, drawn)
		r.LiveBytes, r.DeadBytes = r.LiveBytes+drawn.LiveBytes, r.DeadBytes+drawn.DeadBytes
		delete(files.Segments, s.File)
	}
	for number, size := range files.Segments {
		if !number.IsReserve() {
			r.SpareBytes += size
		}
	}
	return r.measureFree(r.Path)
}

func (r *infoReport) measureFree(dir string) (err error) {
	if r.FreeBytes, err = disk.Free(dir); errors.Is(err, errors.ErrUnsupported) {
		r.FreeBytes, err = -1, nil
	}
	return err
}
