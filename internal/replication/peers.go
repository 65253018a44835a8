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
//   - P2. No request that ends in an earlier term replaces a committed entry. Such a request, and those that follow on
//     from it, are accepted and dropped, so that the leader comes to its gap. It commits nothing by such answers.
//     If the cluster has lost writes instead, no gap comes, and the leader goes round until it has compacted them.
//
// On any store, a node that has forgotten members can lead alone, and so get a last entry of the highest term.
//
//   - P3. A candidate whose log ends below the commit index gets no vote.
//
// Raft's commit index is zero after a start, just when a node is likely to be asked for its vote.
//
//   - P4. Each batch stores the commit index, and P2 and P3 also go by that. Not so with lazy flushes: after
//     a power cut, the node would hold out for entries that its peers were allowed to lose.

// commitIndex returns the highest index, up to last, that is known to be committed (P4). The
// stored one is beyond the log if an operator has taken the node back.
func (n *Node) commitIndex(a *Attachment, last uint64) uint64 {
	known := a.CommitIndex()
	if !n.lazy {
		known = max(known, n.log.Visible().Commit)
	}
	return min(known, last)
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
	if req.Term < a.CurrentTerm() { // a deposed leader may contradict anything, and raft refuses it
		return false
	}
	contradicts := t.contradictsCommitted(a, req)
	if contradicts {
		t.alarm(req, "the leader's log contradicts entries that this node has committed: the cluster has lost "+
			"acknowledged writes, unless the leader's store keeps stale entries below a snapshot, as raft-boltdb does")
	}
	previous := nearest(req, 0)
	return lastOf(req).term < req.Term && (contradicts || previous.index != 0 && previous == t.leftover)
}

// alarm logs how req contradicts this node, once in a term.
func (t *transport) alarm(req *raft.AppendEntriesRequest, message string) {
	if t.contradictedIn < req.Term {
		t.contradictedIn = req.Term
		t.node.logger.Error(message, "leader", hclog.Quote(req.ID), "term", req.Term, "after", req.PrevLogEntry)
	}
}

func (t *transport) contradictsCommitted(a *Attachment, req *raft.AppendEntriesRequest) bool {
	sent := nearest(req, t.node.commitIndex(a, a.LastIndex()))
	if sent.index == req.PrevLogEntry || sent.index <= t.ownSnapshot(a).index {
		return false
	}
	var committed raft.Log
	err := t.node.log.Read(sent.index, &committed)
	return err == nil && committed.Term != sent.term
}

// withTrueStanding keeps P3. Raft gets such a candidate's request as from one with an empty log. a may be nil.
func (n *Node) withTrueStanding(a *Attachment, req *raft.RequestVoteRequest) *raft.RequestVoteRequest {
	if a == nil || req.LastLogIndex >= n.commitIndex(a, a.LastIndex()) {
		return req
	}
	n.logger.Warn("a candidate lacks entries that this node has committed, and gets no vote",
		"candidate", hclog.Quote(req.ID), "term", req.Term, "last_index", req.LastLogIndex, "last_term", req.LastLogTerm)
	mended := *req
	mended.LastLogIndex, mended.LastLogTerm = 0, 0
	return &mended
}
