package main

import (
	"context"
	"fmt"

	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"
)

type readdressReport struct {
	Path    string `json:"path"`
	Members []move `json:"members"`
	// Entries, Snapshots and Vote are what changes.
	Entries   []uint64 `json:"entries"`
	Snapshots []string `json:"snapshots"`
	Vote      name     `json:"vote,omitempty"`

	Applied bool     `json:"applied"`
	Kept    []string `json:"kept,omitempty"`
	Next    string   `json:"next,omitempty"`
}

type move struct {
	ID   name `json:"id"`
	From name `json:"from"`
	To   name `json:"to"`
}

func (a *app) readdress() *cobra.Command {
	var snapshots, peers string
	var apply bool
	cmd := a.command("readdress PATH --snapshots DIR --peers FILE", "Give a stopped cluster's members new addresses",
		`Give a stopped cluster's members new addresses. It is a dry run until --apply. Run it on
every node, with the same file, which must name just the present members.

It changes only the address of each ID: in membership entries, in the snapshots'
descriptions and in the vote. It drops nothing, changes nobody's suffrage, and needs no
key. If the log changes, the old store is kept as PATH.before-readdress. If the command is
interrupted, run it again.`,
		func(ctx context.Context, args []string) error {
			wanted, err := readPeersFile(peers, anyVoters)
			if err != nil {
				return err
			}
			r, err := a.runReaddress(ctx, args[0], snapshots, wanted, apply)
			if err != nil {
				return err
			}
			if !apply {
				r.Next = fmt.Sprintf("lowtide readdress %s --peers %s --apply", a.nodeWords(r.Path, snapshots), shellWord(peers))
			}
			return a.report(r, func() { a.printReaddress(r) })
		})
	snapshotsFlag(cmd, &snapshots)
	a.stableFlag(cmd)
	requireFlag(cmd, &peers, "peers", "", "a peers.json `FILE` with every member at its new address")
	cmd.Flags().BoolVar(&apply, "apply", false, "carry the change out")
	return cmd
}

func (a *app) runReaddress(ctx context.Context, path, snapshots string, wanted raft.Configuration, apply bool,
) (r readdressReport, err error) {
	src, err := a.files(path, snapshots).OpenToReaddress(ctx, apply)
	if err != nil {
		return r, err
	}
	defer src.Close()
	plan, err := src.PlanReaddress(ctx, wanted)
	if err != nil {
		return r, err
	}
	a.warnUnlessBeside(src, plan.Found)
	r = readdressReport{
		Path: path, Entries: append([]uint64{}, plan.Entries...), Snapshots: append([]string{}, plan.Snapshots...),
		Vote: name(plan.Candidate), Applied: apply,
	}
	for _, m := range plan.Moves {
		r.Members = append(r.Members, move{name(m.ID), name(m.Address), name(m.To)})
	}
	if apply {
		r.Kept, err = plan.Apply(ctx)
	}
	return r, err
}

func (a *app) printReaddress(r readdressReport) {
	var rows steps
	for _, m := range r.Members {
		if m.From == m.To {
			rows.add("leaves", "%s at %s", m.ID, m.To)
		} else {
			rows.add("moves", "%s from %s to %s", m.ID, m.From, m.To)
		}
	}
	rows.add("rewrites", "%s and %s", count(len(r.Entries), "membership entry", "membership entries"),
		count(len(r.Snapshots), "snapshot's description", "snapshots' descriptions"))
	if r.Vote != "" {
		rows.add("rewrites", "the vote, which is for %s", r.Vote)
	}
	a.printf("The new addresses in %s:\n", name(r.Path))
	a.table("  ", rows)
	if !r.Applied {
		a.printf("\nThis was a dry run. Stop every node and run, on each of them:\n  %s\n", r.Next)
		return
	}
	a.printf("\nThis node is done. Once all are, start each at its new address.\n")
	for _, kept := range r.Kept {
		a.printf("Delete %s once the cluster is healthy, and never start a node on it.\n", name(kept))
	}
}
