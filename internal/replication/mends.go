package replication

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
)

// What raft v1.7.3 does wrong as a follower, and what the wrapper does about it:
//
//   - F1. It commits up to its own last entry. It gets a lower commit index (withSafeCommit).
//   - F2. It looks for a request's previous entry only in its log, though its snapshot may have
//     taken that entry's place. It gets the request without what the snapshot covers.
//   - F3. It installs a snapshot that it is already past, and forgets what followed. As a
//     candidate it installs one without becoming a follower. It is first asked whether it has
//     the snapshot's last entry, which makes it a follower, and gets the snapshot only if not.
//   - F4. It believes in entries that it has wiped after an install. The store puts the wipe
//     off, and deletes only what the snapshot covers.
//
// F5 and F6, which follow a failed append, are in beliefs.go.
//
//   - F7. If it is deposed during Restore, it keeps a snapshot that was never committed, and applies its
//     successor's entries to that state. It gets none until it has been sent a later snapshot.

var errUncommittedSnapshot = errors.New("this node's snapshot was never committed, as after a Restore that failed: " +
	"it takes no entries until it is sent a later one, so replace it")

// ownSnapshot returns the last entry of the snapshot that raft goes on from. Raft forgets one that
// it has installed if one of its own, which was begun earlier, ends later.
func (t *transport) ownSnapshot(a *Attachment) position {
	if own := a.snapshot(); own.index >= t.installed.index {
		return own
	}
	return t.installed
}

// append hands raft a copy of req that it handles correctly. a may be nil.
func (t *transport) append(a *Attachment, req *raft.AppendEntriesRequest) raft.RPCResponse {
	mended := withSafeCommit(req)
	if mayBeLeftovers(req) {
		mended.LeaderCommitIndex = 0
	}
	if isHeartbeat(req) {
		return t.ask(raft.RPC{Command: mended}, a.follows(req.Term))
	}
	// No second look is needed: req cannot be about entries that this node wrote after it came.
	if err := t.node.awaitRound(t.life, t.node.newestRound()); err != nil { // O4
		return failure(err)
	}
	if a == nil {
		return t.ask(raft.RPC{Command: mended}, false)
	}
	if term := latestTerm(req); term > a.CurrentTerm() { // so that raft has stepped down before it is put right
		t.ask(raft.RPC{Command: heartbeatOf(req, term)}, false)
	}
	if err := t.settle(a); err != nil {
		return failure(err)
	}
	if t.areLeftovers(a, req) {
		t.leftover = lastOf(req)
		return t.ask(raft.RPC{Command: heartbeatOf(req, req.Term)}, a.follows(req.Term))
	}
	if req.PrevLogEntry <= a.AppliedIndex() { // or no snapshot reaches it
		own := t.ownSnapshot(a)
		if req.Term >= a.CurrentTerm() && disproves(req, own) {
			t.alarm(req, errUncommittedSnapshot.Error())
			return failure(errs.Wrap(errUncommittedSnapshot))
		}
		skipCovered(mended, own)
	}
	answer := t.ask(raft.RPC{Command: mended}, a.follows(req.Term))
	t.node.commits.announce()
	if !accepted(answer) && len(req.Entries) > 0 {
		t.unstored = t.findUnstored(a, req)
	}
	return answer
}

// latestTerm returns the highest term that req shows to have begun. That is above the request's own if
// a deposed leader read it from its successor's log or snapshot. Raft would store those without
// raising its term, and the node would then look like one whose store was replaced. In the later term it refuses them.
func latestTerm(req *raft.AppendEntriesRequest) uint64 {
	return max(req.Term, req.PrevLogTerm, lastOf(req).term)
}

func accepted(answer raft.RPCResponse) bool {
	switch resp := answer.Response.(type) {
	case *raft.AppendEntriesResponse:
		return answer.Error == nil && resp.Success
	case *raft.InstallSnapshotResponse:
		return answer.Error == nil && resp.Success
	}
	return false
}

// disproves reports whether req shows that a later term had begun by the snapshot's last index (F7).
// From a deposed leader that proves nothing: its entries may have lost to the snapshot's.
func disproves(req *raft.AppendEntriesRequest, snapshot position) bool {
	sent := nearest(req, snapshot.index)
	return 0 < sent.index && sent.index <= snapshot.index && sent.term > snapshot.term
}

// skipCovered keeps F2. If the snapshot shows that the log matches the leader's, it takes the
// check of the previous entry out of req, together with the entries that the snapshot covers.
func skipCovered(req *raft.AppendEntriesRequest, snapshot position) {
	if snapshot.covers(nearest(req, snapshot.index)) {
		req.PrevLogEntry, req.PrevLogTerm, req.Entries = 0, 0, after(req, snapshot.index).Entries
	}
}

// install keeps F3 and F4.
func (t *transport) install(a *Attachment, req *raft.InstallSnapshotRequest, data io.Reader) raft.RPCResponse {
	offered := position{req.LastLogIndex, req.LastLogTerm}
	answer := t.append(a, &raft.AppendEntriesRequest{
		RPCHeader: req.RPCHeader, Term: req.Term, PrevLogEntry: offered.index, PrevLogTerm: offered.term,
		Leader: req.Leader, //nolint:staticcheck // an older raft names the leader only here
	})
	isPast, err := accepted(answer), answer.Error
	if err == nil && !isPast && req.Term >= a.CurrentTerm() {
		err = t.node.checkLacks(offered)
	}

	if err != nil || isPast {
		_, drainErr := io.Copy(io.Discard, data)
		resp := &raft.InstallSnapshotResponse{Term: req.Term, Success: err == nil}
		answer = raft.RPCResponse{Response: resp, Error: cmp.Or(err, drainErr)}
	} else {
		answer = t.ask(raft.RPC{Command: req, Reader: data}, a.follows(req.Term))
	}
	if !accepted(answer) {
		return answer
	}
	if !isPast {
		t.installed = offered
	}
	// A store that has failed takes no entry until it is reopened, and Attach then does this.
	own := t.ownSnapshot(a)
	err = a.supersede(own.index, own.term)
	if !errors.Is(err, errs.ErrFailed) {
		answer.Error = err
	}
	return answer
}

// checkLacks confirms that the log has no use of the entry at p. Raft takes any failure to read
// it for that, though the next read may succeed.
func (n *Node) checkLacks(p position) error {
	has, err := n.has(p)
	if has {
		return fmt.Errorf("lowtide: raft failed to read entry %d", p.index)
	}
	return err
}

// has reports whether the log has the entry at p, undamaged.
func (n *Node) has(p position) (bool, error) {
	var entry raft.Log
	err := n.log.Read(p.index, &entry)
	if errors.Is(err, raft.ErrLogNotFound) || errors.Is(err, errs.ErrCorrupt) {
		return false, nil
	}
	return err == nil && entry.Term == p.term, err
}
