package main

import (
	"context"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// This file has what several commands do or say.

// sharedText defines the passages that several reports have.
const sharedText = `{{define "damage"}}
{{name .Path}} is damaged in {{count (len .Damage) "place" "places"}}:
{{range .Damage}}
  {{.File}} at offset {{.Offset}}: {{.Problem}}
  {{range costs .}}
    {{.}}
  {{end}}
{{end}}
{{end}}
{{define "rejected snapshots"}}
{{range .Rejected}}Snapshot {{name .ID}} cannot be used: {{.Problem}}
{{end}}
{{end}}
{{define "snapshot steps"}}
{{range .Rejected}}  ignores\tsnapshot {{name .ID}}: {{.Problem}}
{{end}}
  {{if .From.ID}}checked\tsnapshot {{name .From.ID}}, which covers the log up to {{.From.Index}}
  {{else}}finds\tno snapshot to start from{{end}}
{{end}}
{{define "hold steps"}}
{{range .Overrun}}  marks\thold {{.}} as lost: its owner starts again from a snapshot
{{end}}
{{end}}
{{define "cannot start"}}
{{if or .Missing .Problem}}
This node cannot start: {{with .Missing}}neither its log nor a snapshot that checks out has {{.}}
  {{- else}}{{.Problem}}{{end}}.
No repair brings that back.
` + errs.Rejoin + `.
{{else}}
This node cannot start: none of its snapshots checks out, and raft will not pass them over.
Its log starts at 1, so it needs none. Move them out of {{name .Dir}}, and start it.
{{end}}
{{end}}
{{define "new cluster"}}
{{range .Servers}}{{if eq .Suffrage.String "Voter"}}
Start this node with the ID {{name .ID}} at {{name .Address}}, and it elects itself.
{{end}}{{end}}
Then start each of the others on an empty data directory, and add it (AddVoter).
No other node may start on files of the old cluster.
{{end}}
{{define "contents"}}{{if .Snapshot.ID}}a snapshot up to index {{.Snapshot.Index}}{{else}}no snapshot{{end}} and {{.Entries}}
  {{- if .Encrypted}}, encrypted{{else if .Plain}}, with a key but not all under it (plain: {{.Plain}}){{end}}{{end}}
{{define "still plain"}}{{with .Plain}}It is only partly encrypted. Still plain: {{.}}.{{end}}{{end}}`

// read calls show with the node's Source, and again with a new one if a running node overtakes it.
func read(ctx context.Context, files offline.Files, show func(*offline.Source) error) error {
	return offline.UntilSteady(func() error {
		src, err := files.Open(ctx)
		if err != nil {
			return err
		}
		defer src.Close()
		return show(src)
	})
}

// examine surveys a store that is to be replaced. A dry run takes no lock.
func (a *app) examine(ctx context.Context) (*offline.Source, error) {
	collectEarly()
	if a.apply {
		return a.files.OpenToReplace(ctx)
	}
	return a.files.OpenSurveyed(ctx)
}

// warnUnlessBeside is for a command whose result depends on whose the snapshots are.
func (a *app) warnUnlessBeside(snapshots *offline.Snapshots) {
	if !a.files.IsBeside(snapshots) {
		a.warn("make sure that this node starts from the snapshots in %s: with any others it may not start afterwards",
			name(snapshots.Dir))
	}
}

// warnOfDamage ends a command that has read around any damage.
func (a *app) warnOfDamage(src *offline.Source) error {
	if len(src.Damage()) == 0 {
		return nil
	}
	for _, d := range src.Damage() {
		a.warn("%s at offset %d: %s; %s", d.File, d.Offset, d.Problem, strings.Join(costs(d), "; "))
	}
	a.warn("the store is damaged, and this is what could be read: run \"lowtide verify %s\"", shellWord(src.Path))
	return errDamageShown
}

// costs words what is lost with a damaged place.
func costs(d *offline.Damage) (lines []string) {
	join := func(ranges []offline.Range) string {
		var parts []string
		for _, r := range ranges {
			parts = append(parts, r.String())
		}
		return strings.Join(parts, ", ")
	}
	if d.Costs() != "" {
		lines = append(lines, "costs "+d.Costs())
	}
	if len(d.Unreadable) > 0 {
		lines = append(lines, "costs "+join(d.Unreadable))
	}
	if len(d.Doubtful) > 0 {
		lines = append(lines, "puts "+join(d.Doubtful)+" in doubt: what is lost may be a deletion")
	}
	if lines == nil {
		return []string{"costs no entry"}
	}
	return lines
}
