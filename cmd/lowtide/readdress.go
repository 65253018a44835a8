package main

import (
	"context"

	"github.com/lowtide/lowtide/internal/offline"
)

var readdressCommand = command{
	use: "readdress PATH --snapshots DIR --peers FILE", flags: "snapshots stable peers apply", run: (*app).readdress,
	short: "Give a stopped cluster's members new addresses",
	long: `Give a stopped cluster's members new addresses. It is a dry run until --apply. Run it on
every node, with the same FILE, which must name just the present members, at their new addresses.

It changes only the address of each ID: in membership entries, in the snapshots'
descriptions and in the vote. It drops nothing, changes nobody's suffrage, and needs no
key. If the log changes, the old store is kept as PATH.before-readdress. If the command is
interrupted, run it again.`,
}

type readdressReport struct {
	Path string `json:"path"`
	offline.Readdress
	Applied bool     `json:"applied"`
	Kept    []string `json:"kept,omitempty"`
	Next    string   `json:"next,omitempty"`
}

const readdressText = `
The new addresses in {{name .Path}}:
{{range .Moves}}
  {{if eq .Address .To}}leaves\t{{name .ID}} at{{else}}moves\t{{name .ID}} from {{name .Address}} to{{end}} {{name .To}}
{{end}}
  rewrites\t{{count (len .Entries) "membership entry" "membership entries"}}
  {{- ""}} and {{count (len .Snapshots) "snapshot's description" "snapshots' descriptions"}}
  {{with .Candidate}}rewrites\tthe vote, which is for {{.}}{{end}}

{{if .Applied}}This node is done. Once all are, start each at its new address.
{{else}}This was a dry run. Stop every node and run, on each of them:{{end}}
  {{.Next}}
{{range .Kept}}Delete {{name .}} once the cluster is healthy, and never start a node on it.
{{end}}`

func (a *app) readdress(ctx context.Context) error {
	wanted, err := readPeersFile(a.peersFile, anyVoters)
	if err != nil {
		return err
	}
	src, err := a.files.OpenToReaddress(ctx, a.apply)
	if err != nil {
		return err
	}
	defer src.Close()
	plan, err := src.PlanReaddress(ctx, wanted)
	if err != nil {
		return err
	}
	a.warnUnlessBeside(plan.Found)
	r := readdressReport{Path: src.Path, Readdress: *plan, Applied: a.apply}
	if a.apply {
		r.Kept, err = plan.Apply(ctx)
	} else {
		r.Next = a.commandLine("readdress") + " --peers " + shellWord(a.peersFile) + " --apply"
	}
	if err != nil {
		return err
	}
	return a.report(readdressText, r)
}
