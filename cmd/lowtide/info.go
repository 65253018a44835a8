package main

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type infoReport struct {
	Path    string         `json:"path"`
	Format  offline.Format `json:"format"`
	Damaged bool           `json:"damaged"`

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

	offline.Encryption

	offline.Space
	Segments []offline.SegmentSpace `json:"segments"`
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
PATH may also be a raft-boltdb file, a raft-wal directory or a backup.`,
		func(ctx context.Context, args []string) error {
			return read(ctx, a.files(args[0], snapshots), func(src *offline.Source) error { return a.showInfo(ctx, src) })
		})
	cmd.Flags().StringVar(&snapshots, "snapshots", "", "also list the snapshots in `DIR`")
	a.stableFlag(cmd)
	return cmd
}

func (a *app) showInfo(ctx context.Context, src *offline.Source) error {
	info, err := src.Info(ctx)
	if err != nil {
		return err
	}
	r := infoOf(src, info)
	if src.Snapshots != "" || src.Format == offline.BackupFormat {
		if r.Snapshots, err = describeSnapshots(src); err != nil {
			return err
		}
	}
	if err := a.report(r, func() { a.printInfo(r) }); err != nil {
		return err
	}
	return cmp.Or(a.warnOfDamage(src), a.warnOfSnapshots(src.Path, src.Snapshots, r.Snapshots))
}

func infoOf(src *offline.Source, info offline.Info) infoReport {
	r := infoReport{
		Path: src.Path, Format: src.Format, Damaged: len(src.Damage()) > 0,
		VoteLost: src.VoteLost(), Term: info.Term,
		FirstIndex: src.Bounds.First, FirstTerm: info.FirstTerm, LastIndex: src.Bounds.Last, LastTerm: info.LastTerm,
		Entries: src.Entries, CommitIndex: min(src.Commit, src.Bounds.Last),
		RequestedMark: src.Marks.Requested, EffectiveMark: src.Marks.Effective, Barrier: src.Marks.Barrier,
		Holds: []hold{}, Keys: []key{}, Encryption: info.Encryption, Space: info.Space, Segments: info.Segments,
	}
	if info.Candidate != "" {
		r.Vote = &vote{Term: info.VoteTerm, Candidate: name(info.Candidate)}
	}
	for _, h := range src.Holds {
		r.Holds = append(r.Holds, holdOf(h))
	}
	for _, k := range slices.Sorted(maps.Keys(info.Keys)) {
		r.Keys = append(r.Keys, key{Name: name(k), Bytes: info.Keys[k]})
	}
	return r
}

func holdOf(h offline.Hold) hold { return hold{Name: name(h.Name), Index: h.Index, Lost: h.Lost} }
