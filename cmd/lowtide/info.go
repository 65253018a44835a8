package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

var infoCommand = command{
	use: "info PATH", flags: "snapshots stable", run: (*app).info,
	short: "Show the term, the vote, the log's bounds, marks, holds and space",
	long: `Show the term, the vote, the log's bounds, marks, holds and space, with a picture
of the segments. It reads little, so it can miss damage that verify finds. With
--snapshots it lists those too.
PATH may also be a raft-boltdb file, a raft-wal directory or a backup.`,
}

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
	// Snapshots is nil unless ListsSnapshots.
	Snapshots      []snapshotReport `json:"snapshots,omitzero"`
	ListsSnapshots bool             `json:"-"`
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

func holdOf(h offline.Hold) hold { return hold{name(h.Name), h.Index, h.Lost} }

// key leaves the value out: applications keep secrets there.
type key struct {
	Name  name  `json:"name"`
	Bytes int64 `json:"bytes"`
}

type snapshotReport struct {
	ID      name   `json:"id"`
	Index   uint64 `json:"index"`
	Term    uint64 `json:"term"`
	TakenAt string `json:"taken_at,omitempty"`
	// Bytes is the size of the state, and DiskBytes that of the snapshot's files.
	Bytes      int64  `json:"bytes"`
	DiskBytes  int64  `json:"disk_bytes"`
	Compressed bool   `json:"compressed"`
	Encrypted  bool   `json:"encrypted"`
	Problem    string `json:"problem,omitempty"`

	cause error
}

const infoText = `
Store\t{{name .Path}}{{with .Kind}} ({{.}}){{end}}
Term\t{{if .VoteLost}}lost{{else}}{{.Term}}{{end}}
Vote\t{{if .VoteLost}}lost{{else}}{{with .Vote}}for {{.Candidate}} in term {{.Term}}{{else}}none{{end}}{{end}}
{{if .Entries}}
First\tindex {{.FirstIndex}}, term {{.FirstTerm}}
Last\tindex {{.LastIndex}}, term {{.LastTerm}}
Log\t{{count .Entries "entry" "entries"}}{{with .Absent}}, and gaps of {{.}} in all{{end}}
{{else}}
Log\tno entries
{{end}}
{{with .CommitIndex}}Commit\tindex {{.}}{{end}}
{{if eq .Format "lowtide"}}
Marks\trequested {{.RequestedMark}}, effective {{.EffectiveMark}}, barrier {{.Barrier}}
{{range .Holds}}Hold\t{{.Name}} at {{.Index}}{{$.EffectOf .}}
{{else}}Holds\tnone{{end}}
{{end}}
{{if ne .State "off"}}Encryption\t{{.State}}{{end}}
{{with .Fingerprint}}Fingerprint\t{{.}}{{end}}
{{with .Plain}}Still plain\t{{.}}{{range .Copies}}
Plain copy\t{{name .Path}} ({{with .KeptBecause}}yours to remove, since {{.}}{{else}}the running node removes it{{end}})
{{end}}{{end}}
{{range $i, $key := .Keys}}{{if eq $i 50}}Keys\t{{len (slice $.Keys $i)}} more, which --json lists{{break}}{{end}}
Key\t{{.Name}} ({{size .Bytes}})
{{end}}
Space\t{{size .DiskBytes}} in {{if eq .Format "raft-boltdb" "backup"}}the file{{else}}files{{end}}
  {{- if ne .Format "backup"}}: {{size .LiveBytes}} live{{end}}
  {{- if eq .Format "lowtide"}}, {{size .DeadBytes}} dead, {{size .SpareBytes}} spare{{end}}
Disk\t{{free .FreeBytes}} free
{{if .Segments}}

Segments, oldest first ({{if .Damaged}}# readable, - dead or damaged{{else}}# live, - dead{{end}}, . unwritten)
{{range .Segments}}
  {{.File}}\t{{printf "%9s" (size .Bytes)}}\t{{.Picture}}\t
  {{- if .LiveEntries}}{{.FirstIndex}}-{{.LastIndex}}{{else if $.Damaged}}none readable{{else}}none live{{end}}
  {{- if .Active}}, active{{end}}
{{end}}{{end}}
{{if .Snapshots}}

Snapshots, newest first
  ID\tINDEX\tTERM\tTAKEN\tSTATE\tON DISK
{{range .Snapshots}}
  {{.ID}}\t{{.Index}}\t{{.Term}}\t{{or .TakenAt "-"}}\t{{size .Bytes}}\t{{size .DiskBytes}}
  {{- if .Problem}}, unusable{{else if not (or .Compressed .Encrypted)}}, plain
  {{- else}}{{if .Compressed}}, compressed{{end}}{{if .Encrypted}}, encrypted{{end}}{{end}}
{{end}}
{{else if .ListsSnapshots}}

There is no snapshot.
{{end}}
{{if eq .Format "raft-boltdb" "raft-wal"}}

To see whether it can be migrated, without changing anything:
  lowtide migrate {{word .Path}} --dry-run
{{end}}`

// Kind says what is at the path, unless that is a store.
func (r infoReport) Kind() string {
	return map[offline.Format]string{
		offline.BoltFormat: "a raft-boltdb file", offline.WALFormat: "a raft-wal directory", offline.BackupFormat: "a backup",
	}[r.Format]
}

// Absent counts the indexes in the log's gaps.
func (r infoReport) Absent() uint64 { return r.LastIndex - r.FirstIndex + 1 - r.Entries }

// EffectOf ends the line of a hold.
func (r infoReport) EffectOf(h hold) string {
	switch {
	case h.Lost:
		return ", lost"
	case h.Index < r.RequestedMark:
		return ", keeps " + count(r.RequestedMark-h.Index, "entry", "entries") + " that raft has given up"
	}
	return ""
}

func (a *app) info(ctx context.Context) error {
	return read(ctx, a.files, func(src *offline.Source) error {
		r, err := describe(ctx, src)
		if err != nil {
			return err
		}
		return cmp.Or(a.report(infoText, r), a.warnOfDamage(src), a.warnOfSnapshots(r.Snapshots))
	})
}

func describe(ctx context.Context, src *offline.Source) (infoReport, error) {
	info, err := src.Info(ctx)
	if err != nil {
		return infoReport{}, err
	}
	keyOf := func(k string) key { return key{name(k), int64(info.Keys[k])} }
	r := infoReport{
		Path: src.Path, Format: src.Format, Damaged: len(src.Damage()) > 0, VoteLost: src.VoteLost(), Term: info.Term,
		FirstIndex: src.Bounds.First, FirstTerm: info.FirstTerm, LastIndex: src.Bounds.Last, LastTerm: info.LastTerm,
		Entries: src.Entries, CommitIndex: min(src.Commit, src.Bounds.Last),
		RequestedMark: src.Marks.Requested, EffectiveMark: src.Marks.Effective, Barrier: src.Marks.Barrier,
		Holds: each(src.Holds, holdOf), Keys: each(slices.Sorted(maps.Keys(info.Keys)), keyOf),
		Encryption: info.Encryption, Space: info.Space, Segments: info.Segments,
		ListsSnapshots: src.Snapshots != "" || src.Format == offline.BackupFormat,
	}
	if info.Candidate != "" {
		r.Vote = &vote{info.VoteTerm, name(info.Candidate)}
	}
	if r.ListsSnapshots {
		r.Snapshots, err = describeSnapshots(src)
	}
	return r, err
}

// describeSnapshots reads no state, and needs no key.
func describeSnapshots(src *offline.Source) ([]snapshotReport, error) {
	found, err := src.FindSnapshots()
	if err != nil {
		return nil, err
	}
	list := []snapshotReport{}
	for _, s := range found.All {
		r := snapshotReport{
			ID: name(s.ID), Index: s.Index, Term: s.Term, Bytes: s.Size, DiskBytes: src.SnapshotBytes(s),
			Compressed: s.Container != nil && s.Container.Compressed, Encrypted: s.Sealed() && !s.HoldsPlain(),
		}
		if taken, ok := offline.TakenAt(s.ID); ok {
			r.TakenAt = timeText(taken)
		}
		if s.Problem != nil {
			r.Problem, r.cause = message(s.Problem), s.Problem
		}
		list = append(list, r)
	}
	return list, nil
}

func (a *app) warnOfSnapshots(list []snapshotReport) error {
	var causes []error
	for _, s := range list {
		if s.cause != nil {
			a.warn("snapshot %s: %s", s.ID, s.Problem)
			causes = append(causes, s.cause)
		}
	}
	switch {
	case errors.Is(errors.Join(causes...), lowtide.ErrCorrupt):
		a.warn("to see whether the node can still start, run \"%s\"", a.commandLine("verify"))
		return errDamageShown
	case causes != nil:
		return fmt.Errorf("%s could not be read", count(len(causes), "snapshot", "snapshots"))
	}
	return nil
}
