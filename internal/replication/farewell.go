package replication

import (
	"slices"

	"github.com/hashicorp/raft"
)

// Raft tries to send a member that it removes the entries up to that removal. Without a pipeline
// it gives that up if a request is under way, and under load one always is. The member would go
// on believing that it has a vote, so the wrapper sends those entries itself.

func (a *Attachment) hasMember(id raft.ServerID) bool {
	return slices.ContainsFunc(a.members(), func(s raft.Server) bool { return s.ID == id })
}

// farewell sends what lies between accepted and the next change of members, with that change.
// Like raft it tries once, and not for a member that is far behind. Raft is not told of it.
func (t *transport) farewell(a *Attachment, to raft.Server, accepted *raft.AppendEntriesRequest) {
	if a.covered { // E2
		return
	}
	req := after(accepted, lastCovered(accepted))
	req.Entries = nil // or it would add to those of accepted
	for entry := range a.entries(req.PrevLogEntry+1, a.LastIndex(), maxRequest) {
		req.Entries = append(req.Entries, entry)
		if !changesMembership(entry) {
			continue
		}
		if t.admit(a, to, req) == nil {
			_ = t.send(a, to, req, new(raft.AppendEntriesResponse), true)
		}
		return
	}
}
