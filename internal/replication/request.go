package replication

import "github.com/hashicorp/raft"

// This file reads and cuts AppendEntries requests. No function changes the one that it is given.

// position names an entry.
type position struct{ index, term uint64 }

// covers reports whether a snapshot that ends at p stands for a leader's entry. A snapshot
// holds only committed entries, which every later leader has. The terms are compared
// because one that came from raft's Restore may never have been committed.
func (p position) covers(entry position) bool {
	return entry == p || entry.index < p.index && entry.term <= p.term
}

// lastCovered is the highest index up to which a follower that accepts req is known
// to have the leader's log.
func lastCovered(req *raft.AppendEntriesRequest) uint64 {
	return req.PrevLogEntry + uint64(len(req.Entries))
}

// isHeartbeat reports whether req says nothing about the log.
func isHeartbeat(req *raft.AppendEntriesRequest) bool { return lastCovered(req) == 0 }

// nearest returns the entry that is nearest to index, of req's own and its previous one.
func nearest(req *raft.AppendEntriesRequest, index uint64) position {
	index = min(index, lastCovered(req))
	if index <= req.PrevLogEntry {
		return position{req.PrevLogEntry, req.PrevLogTerm}
	}
	return position{index, req.Entries[index-req.PrevLogEntry-1].Term}
}

// lastOf returns the entry at lastCovered.
func lastOf(req *raft.AppendEntriesRequest) position { return nearest(req, lastCovered(req)) }

// after returns req without its entries up to index.
func after(req *raft.AppendEntriesRequest, index uint64) *raft.AppendEntriesRequest {
	rest, previous := *req, nearest(req, index)
	rest.PrevLogEntry, rest.PrevLogTerm = previous.index, previous.term
	rest.Entries = req.Entries[previous.index-req.PrevLogEntry:]
	return &rest
}

// heartbeatOf returns a heartbeat from req's sender.
func heartbeatOf(req *raft.AppendEntriesRequest, term uint64) *raft.AppendEntriesRequest {
	heartbeat := *req
	heartbeat.Term = term
	heartbeat.PrevLogEntry, heartbeat.PrevLogTerm, heartbeat.Entries, heartbeat.LeaderCommitIndex = 0, 0, nil, 0
	return &heartbeat
}

// withSafeCommit returns a copy of req whose commit index is no higher than what req
// vouches for. Raft's follower commits up to its own last entry, where the paper has
// the last entry of the request, and so can apply entries that were never committed.
func withSafeCommit(req *raft.AppendEntriesRequest) *raft.AppendEntriesRequest {
	safe := *req
	safe.LeaderCommitIndex = min(req.LeaderCommitIndex, lastCovered(req))
	return &safe
}
