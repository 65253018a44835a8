package replication

import (
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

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
//
// Raft's commit index is zero after a start, just when a node is likely to be asked for its vote.
//
//   - P4. Each batch stores the commit index, and P2 and P3 also go by that.

// commitIndex returns the highest index, up to last, that is known to be committed (P4). The
// stored one is beyond the log only if an operator has taken the node back.
func (n *Node) commitIndex(a *Attachment, last uint64) uint64 {
	return min(max(a.CommitIndex(), n.log.Visible().Commit), last)
}

// stageCommitIndex keeps P4 for the batch that starts at first.
func (n *Node) stageCommitIndex(first uint64) {
	if a := n.attached.Load(); a.Wrapped() {
		n.log.StageCommitIndex(n.commitIndex(a, max(first, 1)-1))
	}
}

// mayBeLeftovers reports whether req's commit index must not count (P1).
func mayBeLeftovers(req *raft.AppendEntriesRequest) bool {
	return lastOf(req).term < req.Term && lastCovered(req) < req.LeaderCommitIndex
}

// areLeftovers reports whether req must be dropped (P2).
func (t *transport) areLeftovers(a *Attachment, req *raft.AppendEntriesRequest) bool {
	previous, sent := nearest(req, 0), nearest(req, t.node.commitIndex(a, a.LastIndex()))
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

// drop keeps P2. If req's entries are no leftovers, the cluster has lost writes and no gap comes. The
// leader then goes round until its next snapshot, so this is said once in a term.
func (t *transport) drop(a *Attachment, req *raft.AppendEntriesRequest) raft.RPCResponse {
	if t.droppedIn < req.Term {
		t.node.logger.Error("the leader's log contradicts entries that this node has committed, so it waits for a snapshot: "+
			"unless the leader is on raft-boltdb, the cluster has lost acknowledged writes",
			"leader", hclog.Quote(req.ID), "term", req.Term, "after", req.PrevLogEntry)
	}
	t.leftover, t.droppedIn = lastOf(req), max(t.droppedIn, req.Term)
	return t.ask(raft.RPC{Command: heartbeatOf(req, req.Term)}, a.follows(req.Term))
}

// withTrueStanding keeps P3. Raft gets such a candidate's request as from one with an empty log. a may be nil.
func (n *Node) withTrueStanding(a *Attachment, req *raft.RequestVoteRequest) *raft.RequestVoteRequest {
	mended := *req
	if a != nil && req.LastLogIndex < n.commitIndex(a, a.LastIndex()) {
		mended.LastLogIndex, mended.LastLogTerm = 0, 0
	}
	return &mended
}
