package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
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

	members []raft.Server
	term    uint64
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
With --json, one object holds all three. PATH may also be a raft-boltdb file.`,
		func(ctx context.Context, args []string) error {
			return untilSteady(func() error { return a.showPeers(ctx, args[0], snapshots, history) })
		})
	snapshotsFlag(cmd, &snapshots)
	cmd.Flags().BoolVar(&history, "history", false, "also list the earlier memberships")
	return cmd
}

func (a *app) showPeers(ctx context.Context, path, dir string, withHistory bool) error {
	// The log comes first, so that the snapshots cover whatever was compacted from it.
	log, err := a.openSource(ctx, path)
	if err != nil {
		return err
	}
	defer log.Close()
	snapshots, err := offline.ListSnapshots(dir)
	if err != nil {
		return err
	}
	r, err := findPeers(ctx, log, snapshots.Listed)
	if err != nil {
		return err
	}
	for _, s := range snapshots.Rejected {
		a.warn("ignoring snapshot %s: %s", name(s.ID), s.Problem)
	}
	if err = r.setPeers(); err == nil && withHistory {
		var logged []lowtide.Configuration
		logged, err = readHistory(ctx, log)
		r.setHistory(logged, snapshots.Listed)
	}
	if err == nil {
		err = a.printPeers(r)
	}
	return cmp.Or(err, log.warnOfDamage())
}

func findPeers(ctx context.Context, log *source, snapshots []offline.Snapshot) (r peersReport, err error) {
	after := wholeLog
	if len(snapshots) > 0 {
		s := snapshots[0]
		r = peersReport{Source: "snapshot " + s.ID, Index: s.ConfigurationIndex, members: s.Configuration.Servers}
		after.First = max(s.Index, s.Index+1)
	}
	err = log.walk(ctx, after, func(entry offline.Entry) error {
		if c, ok := confdb.Membership(entry.Log); ok {
			r = peersReport{Source: fmt.Sprintf("log entry %d of term %d", entry.Index, entry.Term), Index: entry.Index, term: entry.Term, members: c.Servers}
			if entry.Doubtful {
				r.Source += ", which is in doubt"
			}
		}
		return nil
	})
	// The history has a copy of an entry that the damage took.
	if history := historyOf(log.survey); len(history) > 0 {
		if c := history[len(history)-1]; c.Index >= after.First && c.Index > r.Index {
			r = peersReport{Source: fmt.Sprintf("the history's copy of log entry %d of term %d", c.Index, c.Term), Index: c.Index, term: c.Term, members: c.Servers}
		}
	}
	return r, err
}

func (r *peersReport) setPeers() error {
	if len(r.members) == 0 {
		return errors.New("neither the newest snapshot nor the log after it has a membership")
	}
	for _, m := range r.members {
		if !utf8.ValidString(string(m.ID)) || !utf8.ValidString(string(m.Address)) {
			return fmt.Errorf("a peers.json cannot hold server %s at %s, which is not UTF-8", name(m.ID), name(m.Address))
		}
		r.Peers = append(r.Peers, peer{ID: m.ID, Address: m.Address, NonVoter: m.Suffrage != raft.Voter})
	}
	return nil
}

// historyOf returns what the survey has of the history. It may be nil.
func historyOf(survey *offline.Survey) (history []lowtide.Configuration) {
	if survey == nil {
		return nil
	}
	for _, item := range survey.History.Items {
		if c, ok := confdb.Decode(item.Data); ok {
			history = append(history, lowtide.Configuration{Index: item.Index, Term: item.Term, Servers: c.Servers})
		}
	}
	return history
}

// readHistory returns the memberships that have passed through the log. A bolt file knows
// only those that are still there.
func readHistory(ctx context.Context, log *source) (history []lowtide.Configuration, err error) {
	switch {
	case log.survey != nil:
		return historyOf(log.survey), nil
	case log.store != nil:
		return log.store.API.(*lowtide.Store).ConfigurationHistory()
	}
	err = log.walk(ctx, wholeLog, func(entry offline.Entry) error {
		if c, ok := confdb.Membership(entry.Log); ok {
			history = append(history, lowtide.Configuration{Index: entry.Index, Term: entry.Term, Servers: c.Servers})
		}
		return nil
	})
	return history, err
}

// setHistory makes a history that ends with the present members. It adds those that never
// passed through this node's log: they came with a leader's snapshot, or RecoverCluster
// wrote them into one.
func (r *peersReport) setHistory(logged []lowtide.Configuration, snapshots []offline.Snapshot) {
	// Anything later belongs to a log that was abandoned.
	reach := r.Index
	if len(snapshots) > 0 {
		reach = max(reach, snapshots[0].Index)
	}
	r.History = []configuration{}
	for _, c := range logged {
		if c.Index <= reach {
			r.History = append(r.History, configuration{Index: c.Index, Term: c.Term, Servers: serversOf(c.Servers)})
		}
	}
	for _, s := range slices.Backward(snapshots) {
		if s.Index <= reach {
			r.addIfNew(configuration{Index: s.Index, Term: s.Term, Servers: serversOf(s.Configuration.Servers), Snapshot: s.ID})
		}
	}
	r.addIfNew(configuration{Index: reach, Term: r.term, Servers: serversOf(r.members)}) // the history leaves out a huge entry
}

// addIfNew adds c at its index, unless the history has those members there already.
func (r *peersReport) addIfNew(c configuration) {
	at := len(r.History)
	for at > 0 && r.History[at-1].Index > c.Index {
		at--
	}
	if at == 0 || !slices.Equal(r.History[at-1].Servers, c.Servers) {
		r.History = slices.Insert(r.History, at, c)
	}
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
