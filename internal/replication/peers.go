package replication

import "github.com/hashicorp/raft"

// A peer without the wrapper can be wrong about its log, and pass that on.
//
// On raft-boltdb, a node keeps its uncommitted entries below a snapshot that it installs. As a leader it
// sends those leftovers as if they were committed. They are of an earlier term, and end at a gap, where
// it sends the snapshot.
//
//   - P1. A commit index counts only in a request that reaches it, or reaches an entry of the leader's own
//     term. A leader with the wrapper sends no other kind.
//   - P2. No entry of an earlier term replaces a committed one. Such a request, and those that follow on from
//     it, are accepted and dropped, so that the leader comes to its gap. It commits nothing by such answers.
//
// On any store, a node that has forgotten members can lead alone, and so get a last entry of the highest term.
//
//   - P3. A candidate whose log ends below the commit index gets no vote.

// mayBeLeftovers reports whether req's commit index must not count (P1).
func mayBeLeftovers(req *raft.AppendEntriesRequest) bool {
	return lastOf(req).term < req.Term && lastCovered(req) < req.LeaderCommitIndex
}

// areLeftovers reports whether req must be dropped (P2).
func (t *transport) areLeftovers(a *Attachment, req *raft.AppendEntriesRequest) bool {
	previous, sent := nearest(req, 0), nearest(req, a.CommitIndex())
	switch {
	case lastOf(req).term >= req.Term:
		return false
	case previous.index != 0 && previous == t.leftover:
		return true
	case sent == previous || sent.index <= t.ownSnapshot(a).index:
		return false
	}
	var committed raft.Log
	err := t.node.log.Read(sent.index, &committed)
	return err == nil && committed.Term != sent.term
}

// withTrueStanding keeps P3. Raft gets such a candidate's request as from one with an empty log. a may be nil.
func withTrueStanding(a *Attachment, req *raft.RequestVoteRequest) *raft.RequestVoteRequest {
	mended := *req
	if a != nil && req.LastLogIndex < a.CommitIndex() {
		mended.LastLogIndex, mended.LastLogTerm = 0, 0
	}
	return &mended
}
