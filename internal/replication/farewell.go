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
	req := *accepted
	if len(accepted.Entries) > 0 {
		req = afterwards(accepted)
	}
	req.Entries = entriesUpToChange(a, req.PrevLogEntry+1)
	if len(req.Entries) == 0 || t.admit(a, to, &req) != nil {
		return
	}
	_ = t.send(a, to, &req, new(raft.AppendEntriesResponse), true)
}

// entriesUpToChange returns the entries from first up to the next change of members, or none
// if that is not within maxRequest bytes.
func entriesUpToChange(a *Attachment, first uint64) (entries []*raft.Log) {
	last, room := a.LastIndex(), int64(maxRequest)
	for index := first; index <= last; index++ {
		entry := new(raft.Log)
		err := a.logs.GetLog(index, entry)
		room -= sizeOf(entry)
		if err != nil || room < 0 {
			break
		}
		entries = append(entries, entry)
		if changesMembership(entry) {
			return entries
		}
	}
	return nil
}
