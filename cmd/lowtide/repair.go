package main

import (
	"cmp"
	"context"

	"github.com/lowtide/lowtide/internal/offline"
)

var repairCommand = command{
	use: "repair PATH --snapshots DIR", flags: "snapshots stable apply accept-data-loss", run: (*app).repair,
	short: "Rebuild a damaged store from what is provably right",
	long: `Rebuild a damaged store from what is provably right. It is a dry run until --apply.

The new store is built beside the old one, which is set aside whole as PATH.damaged.
Damage at or below a snapshot that checks out costs nothing. Losing a later entry,
the term, the vote or other stable keys needs --accept-data-loss, and the node must
then leave its cluster and rejoin. A node whose snapshots do not reach its log cannot
start, and that counts as damage too.`,
}

type repairReport struct {
	Path   string                        `json:"path"`
	Damage offline.List[*offline.Damage] `json:"damage"`
	offline.Start
	offline.Cut
	VoteLost     bool `json:"vote_lost"`
	KeysLost     bool `json:"keys_lost"`
	SomeKeysLost bool `json:"some_keys_lost"`
	outcome
}

const noRepairText = sharedText + `
{{name .Path}} has no damage{{if .CanStart}}: there is nothing to repair{{end}}.
{{if not .CanStart}}{{template "rejected snapshots" .}}{{template "cannot start" .}}{{end}}`

const repairText = sharedText + `
{{template "damage" .}}

The repair:
{{template "snapshot steps" .}}
  {{with .Covered}}drops\t{{.}}, which the snapshot covers{{end}}
  keeps\t{{.Keep}}
  {{with .Lost}}LOSES\t{{.}}{{end}}
  {{if .VoteLost}}LOSES{{else}}keeps{{end}}\tthe term and the vote
{{if .SomeKeysLost}}
  keeps\tthe holds, and the application's stable keys whose newest value is known
  LOSES\tits other stable keys
{{else}}
  {{if .KeysLost}}LOSES{{else}}keeps{{end}}\tthe holds and the application's stable keys
{{end}}
{{template "hold steps" .}}

{{if not .CanStart}}{{template "cannot start" .}}

{{end}}
{{if .LosesData}}
THIS REPAIR LOSES DATA.
The node may forget what it promised its cluster, so it must leave and rejoin:
remove it on the leader (RemoveServer) before it starts, then start it and add it
again (AddVoter). Otherwise the cluster can lose writes that it acknowledged.
If "lowtide peers" then shows it as the only voter of what was a larger cluster, it
would elect itself: start it on an empty data directory instead.
{{else}}
Raft loses nothing by this repair: the node keeps its place in the cluster.
{{end}}

{{if .Applied}}Repaired. The damaged store is kept as {{name .Kept}}
Never start a node on it; delete it once the cluster is healthy.
{{else if .Refused}}Nothing was changed, because that needs --accept-data-loss:
{{else}}This was a dry run. To repair, stop the node and run:{{end}}
  {{.Next}}`

func (a *app) repair(ctx context.Context) error {
	old, err := a.examine(ctx)
	if err != nil {
		return err
	}
	defer old.Close()
	start, err := old.CheckStart(ctx, false)
	if err != nil {
		return err
	}
	r := repairReport{Path: old.Path, Damage: old.Damage(), Start: start}
	if len(r.Damage) == 0 {
		return cmp.Or(a.report(noRepairText, r), damageIf(!r.CanStart))
	}
	plan, err := old.PlanRepair(start)
	if err != nil {
		return err
	}
	r.Cut = plan.Cut
	r.VoteLost, r.KeysLost, r.SomeKeysLost = old.VoteLost(), old.Survey.KeysLost, old.Survey.SomeKeysLost
	if r.Covered != nil {
		a.warnUnlessBeside(start.Snapshots)
	}
	r.outcome = a.consent(a.commandLine("repair"), plan.LosesData)
	if r.Applied {
		r.Kept, err = plan.Apply(ctx)
	} else {
		r.Kept, err = old.KeptName(offline.DamagedSuffix)
	}
	if err != nil {
		return err
	}
	return cmp.Or(a.report(repairText, r), damageIf(!r.Applied || !r.CanStart))
}

// outcome is what becomes of the plan of a repair or a recovery.
type outcome struct {
	Applied bool `json:"applied"`
	// Kept is where the old store is kept, or would be.
	Kept string `json:"kept,omitempty"`
	// Next is the command that applies the plan. Refused is true if --apply alone was not enough.
	Next    string `json:"next,omitempty"`
	Refused bool   `json:"-"`
}

// consent returns whether the flags allow the plan of a command.
func (o *options) consent(command string, losesData bool) outcome {
	switch {
	case losesData && (!o.apply || !o.acceptLoss):
		return outcome{Next: command + " --apply --accept-data-loss", Refused: o.apply}
	case !o.apply:
		return outcome{Next: command + " --apply"}
	}
	return outcome{Applied: true}
}
