package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// This file has what several commands do or say.

const sharedText = `{{define "damage"}}
{{name .Path}} is damaged in {{count (len .Damage) "place" "places"}}:
{{range .Damage}}
  {{.Place}}
  {{range .Costs}}
    {{.}}
  {{end}}
{{end}}
{{end}}
{{define "rejected snapshots"}}
{{range .RejectedSnapshots}}Snapshot {{name .ID}} cannot be used: {{.Problem}}
{{end}}
{{end}}
{{define "snapshot steps"}}
{{range .RejectedSnapshots}}  ignores\tsnapshot {{name .ID}}: {{.Problem}}
{{end}}
  {{with .Snapshot}}checked\tsnapshot {{name .ID}}, which covers the log up to {{.Index}}
  {{else}}finds\tno snapshot to start from{{end}}
{{end}}
{{define "hold steps"}}
{{range .LostHolds}}  marks\thold {{.}} as lost: its owner starts again from a snapshot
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
Its log starts at 1, so it needs none. Move them out of {{name .SnapshotsDir}}, and start it.
{{end}}
{{end}}
{{define "new cluster"}}
{{range .Servers}}{{if eq .Suffrage "voter"}}
Start this node with the ID {{.ID}} at {{.Address}}, and it elects itself.
{{end}}{{end}}
Then start each of the others on an empty data directory, and add it (AddVoter).
No other node may start on files of the old cluster.
{{end}}
{{define "contents"}}{{with .Snapshot}}a snapshot up to index {{.Index}}{{else}}no snapshot{{end}} and {{.Entries}}
  {{- if .Encrypted}}, encrypted{{else if .Plain}}, with a key but not all under it (plain: {{.Plain}}){{end}}{{end}}
{{define "still plain"}}{{with .Plain}}It is only partly encrypted. Still plain: {{.}}.{{end}}{{end}}
`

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
	for _, d := range each(src.Damage(), damageOf) {
		a.warn("%s; %s", d.Place(), strings.Join(d.Costs, "; "))
	}
	a.warn("the store is damaged, and this is what could be read: run \"lowtide verify %s\"", shellWord(src.Path))
	return errDamageShown
}

// damage is one damaged place, and what it costs.
type damage struct {
	File       string     `json:"file"`
	Offset     int64      `json:"offset"`
	Problem    string     `json:"problem"`
	Unreadable []*entries `json:"unreadable"`
	Doubtful   []*entries `json:"doubtful"`
	Costs      []string   `json:"-"`
}

func damageOf(found *offline.Damage) damage {
	d := damage{found.File, found.Offset, found.Problem, each(found.Unreadable, entriesOf), each(found.Doubtful, entriesOf), nil}
	if found.Costs() != "" {
		d.Costs = append(d.Costs, "costs "+found.Costs())
	}
	if len(d.Unreadable) > 0 {
		d.Costs = append(d.Costs, "costs "+join(d.Unreadable))
	}
	if len(d.Doubtful) > 0 {
		d.Costs = append(d.Costs, "puts "+join(d.Doubtful)+" in doubt: what is lost may be a deletion")
	}
	if d.Costs == nil {
		d.Costs = []string{"costs no entry"}
	}
	return d
}

// Place says what is wrong where.
func (d damage) Place() string {
	return fmt.Sprintf("%s at offset %d: %s", d.File, d.Offset, d.Problem)
}

// startReport says whether raft can start from a node's snapshots and its log, as offline.Start does.
type startReport struct {
	Snapshot          *checkedSnapshot   `json:"snapshot"`
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`
	Missing           *entries           `json:"missing,omitempty"`
	Problem           string             `json:"problem,omitempty"`
	CanStart          bool               `json:"can_start"`
	SnapshotsDir      string             `json:"-"`
}

func startOf(s offline.Start) startReport {
	return startReport{checkedOf(s.From), s.Snapshots.Rejected, (*entries)(s.Missing), s.Problem, s.CanStart, s.Snapshots.Dir}
}

type checkedSnapshot struct {
	ID    string `json:"id"`
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

func checkedOf(s offline.Snapshot) *checkedSnapshot {
	if s.ID == "" {
		return nil
	}
	return &checkedSnapshot{s.ID, s.Index, s.Term}
}
