package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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

const infoText = `
Store\t{{name .Path}}{{if eq .Format "raft-boltdb"}} (a raft-boltdb file)
  {{- else if eq .Format "raft-wal"}} (a raft-wal directory){{else if eq .Format "backup"}} (a backup){{end}}
Term\t{{if .VoteLost}}lost{{else}}{{.Term}}{{end}}
Vote\t{{if .VoteLost}}lost{{else}}{{with .Vote}}for {{.Candidate}} in term {{.Term}}{{else}}none{{end}}{{end}}
{{if .Entries}}
First\tindex {{.FirstIndex}}, term {{.FirstTerm}}
Last\tindex {{.LastIndex}}, term {{.LastTerm}}
Log\t{{count .Entries "entry" "entries"}}{{with .Absent}}, and gaps of {{.}} in all{{end}}
{{else}}
Log\tno entries
{{end}}
{{with .CommitIndex}}Commit\tindex {{.}} or later{{end}}
{{if eq .Format "lowtide"}}
Marks\trequested {{.RequestedMark}}, effective {{.EffectiveMark}}, barrier {{.Barrier}}
{{range .Holds}}Hold\t{{.Name}} at {{.Index}}{{effect . $.RequestedMark}}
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
{{else if or (given "snapshots") (eq .Format "backup")}}

There is no snapshot.
{{end}}
{{if eq .Format "raft-boltdb" "raft-wal"}}

To see whether it can be migrated, without changing anything:
  lowtide migrate {{word .Path}} --dry-run
{{end}}`

// effectOf ends the line of a hold.
func effectOf(h offline.Hold, requestedMark uint64) string {
	switch {
	case h.Lost:
		return ", lost"
	case h.Index < requestedMark:
		return ", keeps " + count(requestedMark-h.Index, "entry", "entries") + " that raft has given up"
	}
	return ""
}

func (a *app) info(ctx context.Context) error {
	return read(ctx, a.files, func(src *offline.Source) error {
		info, err := src.Info(ctx)
		if err == nil {
			info.Snapshots, err = src.DescribeSnapshots()
		}
		if err != nil {
			return err
		}
		return cmp.Or(a.report(infoText, info), a.warnOfDamage(src), a.warnOfSnapshots(info.Snapshots))
	})
}

func (a *app) warnOfSnapshots(list []offline.SnapshotInfo) error {
	var causes []error
	for _, s := range list {
		if s.Err != nil {
			a.warn("snapshot %s: %s", s.ID, s.Problem)
			causes = append(causes, s.Err)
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
