package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/lowtide/lowtide/internal/offline"
)

var recoverCommand = command{
	use: "recover PATH --snapshots DIR --peers FILE", run: (*app).recover,
	flags: "snapshots stable peers to-index to-time new-id apply accept-data-loss",
	short: "Make a stopped survivor the only voter",
	long: `Make a stopped survivor the only voter of its cluster. It is a dry run until --apply.
Run it on one node only, with a FILE whose only voter is that node. The others join it empty.

With --to-index or --to-time it also goes back to before a bad write, from the newest
snapshot that allows it. Dropping entries needs --accept-data-loss.

The new store is built beside the old one, which is set aside whole as
PATH.before-recover. If the command is interrupted, run it again.`,
}

type recoverReport struct {
	Path string           `json:"path"`
	From offline.Snapshot `json:"snapshot"`
	*offline.Snapshots

	// LastIndex is the last entry that stays. The new membership follows it, at AddedIndex.
	LastIndex  uint64               `json:"last_index"`
	AddedIndex uint64               `json:"-"`
	Keeps      *offline.Range       `json:"keeps"`
	Drops      *offline.Range       `json:"drops"`
	SetsAside  offline.List[string] `json:"sets_aside"`
	Overrun    []name               `json:"lost_holds,omitempty"`
	Term       uint64               `json:"term"`
	Servers    offline.Servers      `json:"servers"`

	outcome
	KeptStable    string   `json:"kept_stable,omitempty"`
	KeptSnapshots []string `json:"kept_snapshots,omitempty"`
}

const recoverText = sharedText + `
The recovery of {{name .Path}}:
{{template "snapshot steps" .}}
  keeps\t{{.Keeps}}
  {{with .Drops}}DROPS\t{{.}}{{end}}
{{range .SetsAside}}  sets aside\tsnapshot {{name .}}
{{end}}
{{template "hold steps" .}}
  adds\tentry {{.AddedIndex}} of term {{.Term}}, with the members {{.Servers}}

All that it keeps becomes committed. What only the other nodes have is lost.

{{if .Applied}}
Recovered. Delete these once the cluster is healthy, and never start a node on them:
  {{name .Kept}}
  {{with .KeptStable}}{{name .}}{{end}}
{{range .KeptSnapshots}}  {{name .}}
{{end}}

{{template "new cluster" .}}
{{else if .Refused}}To drop {{.Drops}}, run:
{{else}}This was a dry run. To recover, stop every node and run, on this one only:{{end}}
  {{.Next}}`

func (a *app) recover(ctx context.Context) (err error) {
	a.target.Members, err = readPeersFile(a.peersFile, oneVoter)
	if err != nil {
		return err
	}
	old, err := a.examine(ctx)
	if err != nil {
		return err
	}
	defer old.Close()
	if len(old.Damage()) > 0 {
		a.warn("%s is damaged. Use another survivor, or repair it first:\n  %s", name(old.Path), a.commandLine("repair"))
		return errDamageShown
	}
	plan, err := old.PlanRecovery(ctx, a.target)
	if err == nil && !a.newID {
		err = old.CheckKnown(ctx, a.target.Voter().ID, plan.Snapshots.Listed)
	}
	if err != nil {
		return err
	}
	a.warnUnlessBeside(plan.Snapshots)
	r := recoverReport{
		Path: old.Path, From: plan.Snapshot, Snapshots: plan.Snapshots, Overrun: plan.Overrun,
		LastIndex: plan.Added.Index - 1, AddedIndex: plan.Added.Index, Term: plan.Added.Term,
		Keeps: plan.Keep, Drops: plan.Dropped, SetsAside: plan.Aside, Servers: a.target.Members.Servers,
	}
	r.outcome = a.consent(a.recoverLine(r.LastIndex), r.Drops != nil)
	if r.Applied {
		r.Kept, r.KeptSnapshots, err = plan.Apply(ctx)
	} else {
		r.Kept, err = old.KeptName(offline.RecoveredSuffix)
	}
	if err != nil {
		return err
	}
	if plan.Stable != nil {
		r.KeptStable = plan.Stable.Kept
	}
	err = a.report(recoverText, r)
	if err == nil && r.Refused {
		return errors.New("nothing was changed, because dropping entries needs --accept-data-loss")
	}
	return err
}

// recoverLine returns the command to run again. It gives an index for a time, which may have been an age.
func (o *options) recoverLine(last uint64) string {
	line := o.commandLine("recover") + " --peers " + shellWord(o.peersFile)
	if o.given("to-index") || o.given("to-time") {
		line += fmt.Sprint(" --to-index ", last)
	}
	if o.newID {
		line += " --new-id"
	}
	return line
}
