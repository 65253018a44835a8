package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type repairFlags struct {
	snapshots     string
	apply, accept bool
}

type repairReport struct {
	Path   string   `json:"path"`
	Damage []damage `json:"damage"`

	startReport

	Keeps        *entries `json:"keeps"`
	Covered      *entries `json:"covered_by_snapshot"`
	Loses        *entries `json:"loses"`
	VoteLost     bool     `json:"vote_lost"`
	KeysLost     bool     `json:"keys_lost"`
	SomeKeysLost bool     `json:"some_keys_lost"`
	LostHolds    []name   `json:"lost_holds,omitempty"`
	// MustRejoin is true if the repair loses data.
	MustRejoin bool `json:"must_rejoin"`

	Applied bool   `json:"applied"`
	Kept    string `json:"kept,omitempty"`
	Next    string `json:"next,omitempty"`
}

func (a *app) repair() *cobra.Command {
	var flags repairFlags
	cmd := a.command("repair PATH --snapshots DIR", "Rebuild a damaged store from what is provably right",
		`Rebuild a damaged store from what is provably right. It is a dry run until --apply.

The new store is built beside the old one, which is set aside whole as PATH.damaged.
Damage at or below a snapshot that checks out costs nothing. Losing a later entry,
the term, the vote or other stable keys needs --accept-data-loss, and the node must
then leave its cluster and rejoin. A node whose snapshots do not reach its log cannot
start, and that counts as damage too.`,
		func(ctx context.Context, args []string) error {
			r, err := a.runRepair(ctx, args[0], flags)
			if err == nil {
				err = a.report(r, func() { a.printRepair(r, flags) })
			}
			if err == nil && (len(r.Damage) > 0 && !r.Applied || !r.CanStart) {
				return errDamageShown
			}
			return err
		})
	snapshotsFlag(cmd, &flags.snapshots)
	a.stableFlag(cmd)
	cmd.Flags().BoolVar(&flags.apply, "apply", false, "carry the repair out")
	cmd.Flags().BoolVar(&flags.accept, "accept-data-loss",
		false, "allow a repair after which the node must leave and rejoin")
	return cmd
}

func (a *app) runRepair(ctx context.Context, path string, flags repairFlags) (r repairReport, err error) {
	collectEarly()
	old, err := examine(ctx, a.files(path, flags.snapshots), flags.apply)
	if err != nil {
		return r, err
	}
	defer old.Close()
	start, err := old.CheckStart(ctx, false)
	if err != nil {
		return r, err
	}
	r = repairReport{Path: path, Damage: damageOf(old), startReport: startOf(start)}
	if len(r.Damage) == 0 {
		return r, nil
	}
	repair, err := old.PlanRepair(start)
	if err != nil {
		return r, err
	}
	r.describe(repair)
	if repair.Covered != nil {
		a.warnUnlessBeside(old, start.Snapshots)
	}
	if flags.apply && (flags.accept || !repair.LosesData) {
		r.Kept, err = repair.Apply(ctx)
		r.Applied = err == nil
		return r, err
	}
	r.Next = a.repairCommand(path, flags.snapshots, "--apply")
	if repair.LosesData {
		r.Next += " --accept-data-loss"
	}
	r.Kept, err = old.KeptName(offline.DamagedSuffix)
	return r, err
}

func (r *repairReport) describe(repair offline.Repair) {
	survey := repair.From.Survey
	r.Keeps, r.Covered, r.Loses = entriesOf(repair.Keep), entriesOf(repair.Covered), entriesOf(repair.Lost)
	r.VoteLost, r.KeysLost, r.MustRejoin = repair.From.VoteLost(), survey.KeysLost, repair.LosesData
	r.SomeKeysLost = survey.SomeKeysLost
	for _, hold := range repair.Overrun {
		r.LostHolds = append(r.LostHolds, name(hold))
	}
}

const rejoinAdvice = `The node may forget what it promised its cluster, so it must leave and rejoin:
remove it on the leader (RemoveServer) before it starts, then start it and add it
again (AddVoter). Otherwise the cluster can lose writes that it acknowledged.
If "lowtide peers" then shows it as the only voter of what was a larger cluster, it
would elect itself: start it on an empty data directory instead.
`

func (a *app) printRepair(r repairReport, flags repairFlags) {
	if len(r.Damage) == 0 && !r.CanStart {
		a.printf("%s has no damage.\n", name(r.Path))
		a.printRejected(r.RejectedSnapshots)
		a.printCannotStart(r.startReport)
		return
	} else if len(r.Damage) == 0 {
		a.printf("%s has no damage: there is nothing to repair.\n", name(r.Path))
		return
	}
	a.printDamage(r.Path, r.Damage)
	a.printf("\nThe repair:\n")
	a.table("  ", r.rows())
	a.printf("\n")
	if !r.CanStart {
		a.printCannotStart(r.startReport)
		a.printf("\n")
	}
	if r.MustRejoin {
		a.printf("THIS REPAIR LOSES DATA.\n%s\n", rejoinAdvice)
	} else {
		a.printf("Raft loses nothing by this repair: the node keeps its place in the cluster.\n\n")
	}
	switch {
	case r.Applied:
		a.printf("Repaired. The damaged store is kept as %s\nNever start a node on it; "+
			"delete it once the cluster is healthy.\n", name(r.Kept))
	case flags.apply:
		a.printf("Nothing was changed, because that needs --accept-data-loss:\n  %s\n", r.Next)
	default:
		a.printf("This was a dry run. To repair, stop the node and run:\n  %s\n", r.Next)
	}
}

func (r repairReport) rows() steps {
	rows := snapshotRows(r.Snapshot, r.RejectedSnapshots)
	add := rows.add
	if r.Covered != nil {
		add("drops", "%s, which the snapshot covers", r.Covered)
	}
	add("keeps", "%s", r.Keeps)
	if r.Loses != nil {
		add("LOSES", "%s", r.Loses)
	}
	verb := map[bool]string{false: "keeps", true: "LOSES"}
	add(verb[r.VoteLost], "the term and the vote")
	if r.SomeKeysLost {
		add("keeps", "the holds, and the application's stable keys whose newest value is known")
		add("LOSES", "its other stable keys")
	} else {
		add(verb[r.KeysLost], "the holds and the application's stable keys")
	}
	rows.addLostHolds(r.LostHolds)
	return rows
}
