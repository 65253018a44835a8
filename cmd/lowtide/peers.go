package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

// peer is an item of a peers.json.
type peer struct {
	ID       raft.ServerID      `json:"id"`
	Address  raft.ServerAddress `json:"address"`
	NonVoter bool               `json:"non_voter"`
}

type peersReport struct {
	// Source says where Peers come from, and Index is their entry's.
	Source  string          `json:"source"`
	Index   uint64          `json:"index"`
	Peers   []peer          `json:"peers"`
	History []configuration `json:"history,omitzero"`
}

type configuration struct {
	Index   uint64  `json:"index"`
	Term    uint64  `json:"term"`
	Servers servers `json:"servers"`
	// Snapshot is set if only that snapshot tells of this membership. Index and Term
	// are then the snapshot's.
	Snapshot string `json:"snapshot,omitempty"`
}

func (a *app) peers() *cobra.Command {
	var snapshots string
	var history bool
	cmd := a.command("peers PATH --snapshots DIR", "Write the cluster's membership as a peers.json",
		`Write the cluster's membership as a peers.json that raft.ReadConfigJSON reads. It
comes from the newest snapshot and the log entries after it. The source, and the
history if it is asked for, go to standard error, so the output can go to a file.
With --json, one object holds all three. PATH may also be a raft-boltdb file, or a
backup, which needs no --snapshots.`,
		func(ctx context.Context, args []string) error {
			return read(ctx, a.files(args[0], snapshots), func(log *offline.Source) error {
				return a.showPeers(ctx, log, history)
			})
		})
	snapshotsFlag(cmd, &snapshots)
	a.stableFlag(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if a.files(args[0], "").IsBackup() { // it has its own snapshot
			cmd.Flag("snapshots").Changed = true
		}
		return nil
	}
	cmd.Flags().BoolVar(&history, "history", false, "also list the earlier memberships")
	return cmd
}

func (a *app) showPeers(ctx context.Context, log *offline.Source, withHistory bool) error {
	// The log was opened first, so the snapshots cover whatever was compacted from it.
	snapshots, err := log.ListSnapshots()
	if err != nil {
		return err
	}
	present, origin, err := log.Members(ctx, snapshots.Listed)
	if err != nil {
		return err
	}
	for _, s := range snapshots.Rejected {
		a.warn("ignoring snapshot %s: %s", name(s.ID), s.Problem)
	}
	r := peersReport{Source: origin, Index: present.Index}
	err = r.setPeers(present.Servers)
	if err == nil && withHistory {
		var history []offline.Membership
		history, err = log.Memberships(ctx, present, snapshots.Listed)
		for _, m := range history {
			r.History = append(r.History, configuration{m.Index, m.Term, serversOf(m.Servers), m.Snapshot})
		}
	}
	if err == nil {
		err = a.printPeers(r)
	}
	return cmp.Or(err, a.warnOfDamage(log))
}

func (r *peersReport) setPeers(members []raft.Server) error {
	if len(members) == 0 {
		return errors.New("neither the newest snapshot nor the log after it has a membership")
	}
	for _, m := range members {
		if !utf8.ValidString(string(m.ID)) || !utf8.ValidString(string(m.Address)) {
			return fmt.Errorf("a peers.json cannot hold server %s at %s, which is not UTF-8", name(m.ID), name(m.Address))
		}
		r.Peers = append(r.Peers, peer{ID: m.ID, Address: m.Address, NonVoter: m.Suffrage != raft.Voter})
	}
	return nil
}

func (a *app) printPeers(r peersReport) error {
	if a.json {
		return a.printJSON(r, "  ")
	}
	for _, c := range r.History {
		place := fmt.Sprintf("index %d, term %d", c.Index, c.Term)
		if c.Snapshot != "" {
			place += ", from snapshot " + name(c.Snapshot).String()
		}
		a.warn("history: %s: %s", place, c.Servers)
	}
	a.warn("the membership of index %d comes from %s", r.Index, r.Source)
	return a.printJSON(r.Peers, "  ")
}
