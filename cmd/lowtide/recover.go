package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type recoverFlags struct {
	targetFlags
	snapshots string
	apply     bool
	newID     bool
}

type recoverReport struct {
	Path              string             `json:"path"`
	Snapshot          *checkedSnapshot   `json:"snapshot"`
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`

	// LastIndex is the last entry that stays. The new membership follows it.
	LastIndex uint64   `json:"last_index"`
	Keeps     *entries `json:"keeps"`
	Drops     *entries `json:"drops"`
	SetsAside []string `json:"sets_aside"`
	LostHolds []name   `json:"lost_holds,omitempty"`
	Term      uint64   `json:"term"`
	Servers   servers  `json:"servers"`

	Applied       bool     `json:"applied"`
	Kept          string   `json:"kept,omitempty"`
	KeptStable    string   `json:"kept_stable,omitempty"`
	KeptSnapshots []string `json:"kept_snapshots,omitempty"`
	Next          string   `json:"next,omitempty"`
}

func (a *app) recover() *cobra.Command {
	var flags recoverFlags
	cmd := a.command("recover PATH --snapshots DIR --peers FILE", "Make a stopped survivor the only voter",
		`Make a stopped survivor the only voter of its cluster. It is a dry run until --apply.
Run it on one node only. The others join that one empty.

With --to-index or --to-time it also goes back to before a bad write, from the newest
snapshot that allows it. Dropping entries needs --accept-data-loss.

The new store is built beside the old one, which is set aside whole as
PATH.before-recover. If the command is interrupted, run it again.`,
		func(ctx context.Context, args []string) error {
			r, err := a.runRecover(ctx, args[0], &flags)
			if err == nil {
				err = a.report(r, func() { a.printRecover(r, flags) })
			}
			if err == nil && flags.apply && !r.Applied {
				return errors.New("nothing was changed, because dropping entries needs --accept-data-loss")
			}
			return err
		})
	snapshotsFlag(cmd, &flags.snapshots)
	a.stableFlag(cmd)
	flags.add(cmd, "allow a recovery that drops entries")
	cmd.Flags().BoolVar(&flags.newID, "new-id", false, "allow a voter whose ID the cluster never had")
	cmd.Flags().BoolVar(&flags.apply, "apply", false, "carry the recovery out")
	return cmd
}

func (a *app) runRecover(ctx context.Context, path string, flags *recoverFlags) (r recoverReport, err error) {
	if err := flags.readPeers(); err != nil {
		return r, err
	}
	collectEarly()
	old, err := examine(ctx, a.files(path, flags.snapshots), flags.apply)
	if err != nil {
		return r, err
	}
	defer old.Close()
	if len(old.Damage()) > 0 {
		a.warn("%s is damaged. Use another survivor, or repair it first:\n  %s",
			name(path), a.repairCommand(path, flags.snapshots))
		return r, errDamageShown
	}
	plan, err := old.PlanRecovery(ctx, flags.Target)
	if err != nil {
		return r, err
	}
	if !flags.newID {
		if err := old.CheckKnown(ctx, flags.Voter().ID, plan.Snapshots.Listed); err != nil {
			return r, err
		}
	}
	a.warnUnlessBeside(old, plan.Snapshots)
	r = describeRecovery(path, plan, plan.Snapshots.Rejected)
	r.Servers = serversOf(flags.Members.Servers)
	if !flags.apply || r.Drops != nil && !flags.accept {
		r.Next = flags.next(r, a.nodeWords(path, flags.snapshots))
		r.Kept, err = old.KeptName(offline.RecoveredSuffix)
		return r, err
	}

	r.Kept, r.KeptSnapshots, err = plan.Apply(ctx)
	r.Applied = err == nil
	if plan.Stable != nil {
		r.KeptStable = plan.Stable.Kept
	}
	return r, err
}

func describeRecovery(path string, plan offline.Recovery, rejected []offline.Rejected) recoverReport {
	r := recoverReport{
		Path: path, Snapshot: checkedOf(plan.Snapshot), RejectedSnapshots: rejected, LastIndex: plan.Added.Index - 1,
		Term:  plan.Added.Term,
		Keeps: entriesOf(plan.Keep), Drops: entriesOf(plan.Dropped), SetsAside: append([]string{}, plan.Aside...),
	}
	for _, hold := range plan.Overrun {
		r.LostHolds = append(r.LostHolds, name(hold))
	}
	return r
}

// next returns the command that carries r out. It gives an index for a time, which may
// have been an age.
func (f *recoverFlags) next(r recoverReport, node string) string {
	next := fmt.Sprintf("lowtide recover %s --peers %s", node, shellWord(f.peers))
	if f.ToIndex != 0 || !f.ToTime.IsZero() {
		next += fmt.Sprint(" --to-index ", r.LastIndex)
	}
	if f.newID {
		next += " --new-id"
	}
	if r.Drops != nil {
		return next + " --apply --accept-data-loss"
	}
	return next + " --apply"
}

func (a *app) printRecover(r recoverReport, flags recoverFlags) {
	rows := snapshotRows(r.Snapshot, r.RejectedSnapshots)
	rows.add("keeps", "%s", r.Keeps)
	if r.Drops != nil {
		rows.add("DROPS", "%s", r.Drops)
	}
	for _, id := range r.SetsAside {
		rows.add("sets aside", "snapshot %s", name(id))
	}
	rows.addLostHolds(r.LostHolds)
	rows.add("adds", "entry %d of term %d, with the members %s", r.LastIndex+1, r.Term, r.Servers)
	a.printf("The recovery of %s:\n", name(r.Path))
	a.table("  ", rows)
	a.printf("\nAll that it keeps becomes committed. What only the other nodes have is lost.\n\n")
	switch {
	case r.Applied:
		a.printf("Recovered. Delete these once the cluster is healthy, and never start a node on them:\n")
		for _, kept := range append([]string{r.Kept, r.KeptStable}, r.KeptSnapshots...) {
			if kept != "" {
				a.printf("  %s\n", name(kept))
			}
		}
		a.printf("\n")
		a.printNewCluster(flags.Target)
	case flags.apply:
		a.printf("To drop %s, run:\n  %s\n", r.Drops, r.Next)
	default:
		a.printf("This was a dry run. To recover, stop every node and run, on this one only:\n  %s\n", r.Next)
	}
}
