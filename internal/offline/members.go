package offline

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
)

// Membership is the members of a cluster from some entry on.
type Membership struct {
	Index   uint64  `json:"index"`
	Term    uint64  `json:"term"`
	Servers Servers `json:"servers"`
	// Snapshot is set if only that snapshot tells of this membership. Index and Term are then
	// the snapshot's.
	Snapshot string `json:"snapshot,omitempty"`
}

// Members returns the present membership, which comes from the newest snapshot and the log after
// it, and says where it was found.
func (s *Source) Members(ctx context.Context, snapshots []Snapshot) (m Membership, origin string, err error) {
	after := WholeLog
	if len(snapshots) > 0 {
		newest := snapshots[0]
		m = Membership{Index: newest.ConfigurationIndex, Servers: newest.Configuration.Servers}
		origin, after.First = "snapshot "+newest.ID, max(newest.Index, newest.Index+1)
	}
	err = s.eachMembership(ctx, after, func(found Membership, doubtful bool) {
		m, origin = found, fmt.Sprintf("log entry %d of term %d", found.Index, found.Term)
		if doubtful {
			origin += ", which is in doubt"
		}
	})
	// The history has a copy of an entry that the damage took.
	history := s.storedHistory()
	if s.Survey != nil && len(history) > 0 {
		last := history[len(history)-1]
		if last.Index >= after.First && last.Index > m.Index {
			m, origin = last, fmt.Sprintf("the history's copy of log entry %d of term %d", last.Index, last.Term)
		}
	}
	return m, origin, err
}

func (s *Source) eachMembership(ctx context.Context, within Range, visit func(m Membership, doubtful bool)) error {
	return s.Walk(ctx, within, func(entry Entry) error {
		if c, ok := confdb.Membership(entry.Log); ok {
			visit(Membership{Index: entry.Index, Term: entry.Term, Servers: c.Servers}, entry.Doubtful)
		}
		return nil
	})
}

func (s *Source) storedHistory() (history []Membership) {
	for _, item := range s.History.Items {
		if c, ok := confdb.Decode(item.Data); ok {
			history = append(history, Membership{Index: item.Index, Term: item.Term, Servers: c.Servers})
		}
	}
	return history
}

// Memberships returns a history that ends with the present members. Only a store remembers
// those that have left its log. The snapshots add those that never passed through it: they came
// with a leader's snapshot, or RecoverCluster wrote them into one.
func (s *Source) Memberships(ctx context.Context, present Membership, snapshots []Snapshot) ([]Membership, error) {
	history := s.storedHistory()
	if s.Format != StoreFormat {
		err := s.eachMembership(ctx, WholeLog, func(m Membership, _ bool) { history = append(history, m) })
		if err != nil {
			return nil, err
		}
	}
	// Anything later belongs to a log that was abandoned.
	if len(snapshots) > 0 {
		present.Index = max(present.Index, snapshots[0].Index)
	}
	history = slices.DeleteFunc(history, func(m Membership) bool { return m.Index > present.Index })
	for _, from := range slices.Backward(snapshots) {
		if from.Index <= present.Index {
			history = withNew(history, Membership{from.Index, from.Term, from.Configuration.Servers, from.ID})
		}
	}
	return withNew(history, present), nil // the stored history leaves out a huge entry
}

// CheckKnown refuses an ID that no known membership has. It is most likely a slip, after which the node never leads.
func (s *Source) CheckKnown(ctx context.Context, id raft.ServerID, snapshots []Snapshot) error {
	present, _, err := s.Members(ctx, snapshots)
	if err != nil || len(present.Servers) == 0 {
		return err
	}
	history, err := s.Memberships(ctx, present, snapshots)
	hasID := func(m Membership) bool {
		return slices.ContainsFunc(m.Servers, func(server raft.Server) bool { return server.ID == id })
	}
	if err != nil || slices.ContainsFunc(history, hasID) {
		return err
	}
	return fmt.Errorf("the cluster never had the ID %q, and a node leads only under its own. The members are %s. "+
		"If the node is to start as %q from now on, add --new-id", id, listIDs(present.Servers), id)
}

// withNew adds m at its index, unless the history has those members there already.
func withNew(history []Membership, m Membership) []Membership {
	at := len(history)
	for at > 0 && history[at-1].Index > m.Index {
		at--
	}
	if at > 0 && slices.Equal(history[at-1].Servers, m.Servers) {
		return history
	}
	return slices.Insert(history, at, m)
}
