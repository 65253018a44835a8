package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/offline"
)

var peersCommand = command{
	use: "peers PATH --snapshots DIR", flags: "snapshots stable history", run: (*app).peers,
	short: "Write the cluster's membership as a peers.json",
	long: `Write the cluster's membership as a peers.json that raft.ReadConfigJSON reads. It
comes from the newest snapshot and the log entries after it. The source, and the
history if it is asked for, go to standard error, so the output can go to a file.
With --json, one object holds all three. PATH may also be a raft-boltdb file, or a
backup, which needs no --snapshots.`,
}

type peersReport struct {
	// Source says where Peers come from, and Index is their entry's.
	Source  string               `json:"source"`
	Index   uint64               `json:"index"`
	Peers   []peer               `json:"peers"`
	History []offline.Membership `json:"history,omitzero"`
}

func (a *app) peers(ctx context.Context) error {
	return read(ctx, a.files, func(log *offline.Source) error {
		// The log was opened first, so the snapshots cover whatever was compacted from it.
		snapshots, err := log.ListSnapshots()
		if err != nil {
			return err
		}
		present, origin, err := log.Members(ctx, snapshots.Listed)
		var history []offline.Membership
		if err == nil && a.history {
			history, err = log.Memberships(ctx, present, snapshots.Listed)
		}
		if err != nil {
			return err
		}
		for _, s := range snapshots.Rejected {
			a.warn("ignoring snapshot %s: %s", name(s.ID), s.Problem)
		}
		return cmp.Or(a.printPeers(present, origin, history), a.warnOfDamage(log))
	})
}

func (a *app) printPeers(present offline.Membership, origin string, history []offline.Membership) error {
	r := peersReport{Source: origin, Index: present.Index, History: history}
	for _, m := range present.Servers {
		if !utf8.ValidString(string(m.ID)) || !utf8.ValidString(string(m.Address)) {
			return fmt.Errorf("a peers.json cannot hold server %s at %s, which is not UTF-8", name(m.ID), name(m.Address))
		}
		r.Peers = append(r.Peers, peer{m.ID, m.Address, m.Suffrage != raft.Voter})
	}
	if r.Peers == nil {
		return errors.New("neither the newest snapshot nor the log after it has a membership")
	}
	if a.json {
		return a.printJSON(r)
	}
	for _, c := range r.History {
		place := fmt.Sprintf("index %d, term %d", c.Index, c.Term)
		if c.Snapshot != "" {
			place += ", from snapshot " + name(c.Snapshot).String()
		}
		a.warn("history: %s: %s", place, c.Servers)
	}
	a.warn("the membership of index %d comes from %s", r.Index, r.Source)
	return a.printJSON(r.Peers)
}
