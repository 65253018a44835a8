package replication

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
)

// After an append has failed, raft can be wrong about its own log until it restarts. The
// wrapper puts it right with a request of its own, and keeps other nodes' entries from it until then.
//
//   - F5. It believes in entries that it has truncated, if it fails to store the ones that replace
//     them. It is given the first of those again. That follows on from the log in the log of the
//     leader that sent it, so it is safe to store in any later term.
//   - F6. As a leader it adopts a change of members whose entry it fails to store. It drops such
//     a change only when it truncates its log, so it is given an entry that conflicts with its last.
//     The store only pretends to truncate, and refuses the entry.
//
// Raft looks for a conflict only with an entry that it finds, so the store shows it a stand-in.

var (
	errUnsettled = errors.New("lowtide: this node has failed to store entries, and takes no others before it has made up for that")
	errPretended = errors.New("lowtide: raft was made to drop a change of members that it had failed to store; the log is unchanged")
)

// beliefs is what may be wrong with raft's.
type beliefs struct {
	// unstored is the entry that F5 gives raft again, or nil.
	unstored *raft.Log
	// elected is from the first election that raft has won since F6 was last seen to, or nil.
	// Each later one puts a copy in its place.
	elected atomic.Pointer[election]
	deposed chan struct{} // has a value if raft has stepped down
}

// election is what raft had when it won one.
type election struct {
	members []raft.Server
	last    uint64
}

// watchLeadership has raft say when F6 is to be looked at.
func (t *transport) watchLeadership(a *Attachment) {
	note := func(state raft.RaftState) {
		if state == raft.Leader {
			won := *cmp.Or(t.elected.Load(), &election{a.members(), a.LastIndex()})
			t.elected.Store(&won)
			return
		}
		select {
		case t.deposed <- struct{}{}:
		default:
		}
	}
	a.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok {
			note(state)
		}
		return false
	}))
	note(a.State())
}

// nextSettle says when to settle unasked. If no leader is left, this node may be the only one
// that can be elected.
func (t *transport) nextSettle() <-chan time.Time {
	a := t.attachment()
	if a == nil || t.unstored == nil && (t.elected.Load() == nil || a.State() == raft.Leader) {
		return nil
	}
	return time.After(a.heartbeatTimeout() / 2)
}

// settle keeps F5 and F6. For as long as raft is wrong it returns an error, and keeps raft from
// standing for election. a may be nil.
func (t *transport) settle(a *Attachment) error {
	if a == nil {
		return nil
	}
	err := t.storeUnstored(a)
	if err == nil {
		err = t.dropUnstoredMembers(a)
	}
	if err != nil {
		t.ask(t.ownRequest(a), false) // a heartbeat
	}
	return err
}

// storeUnstored keeps F5.
func (t *transport) storeUnstored(a *Attachment) error {
	if t.unstored != nil && !accepted(t.contradict(a, t.unstored)) {
		return errUnsettled
	}
	t.unstored = nil
	return nil
}

// dropUnstoredMembers keeps F6.
func (t *transport) dropUnstoredMembers(a *Attachment) error {
	elected := t.elected.Load()
	if elected == nil || a.State() == raft.Leader {
		return nil
	}
	t.ask(unknownVersion(), false) // raft steps down first, and then adopts the change
	if a.State() == raft.Leader {
		return nil
	}
	unstored, err := t.node.hasUnstoredMembers(a, elected)
	if err != nil {
		return err
	}
	if unstored {
		last := a.lastLog()
		t.node.pretendAt.Store(last)
		t.node.pretended.Store(false)
		t.contradict(a, &raft.Log{Index: last, Term: math.MaxUint64, Type: raft.LogNoop})
		t.node.pretendAt.Store(0)
		if !t.node.pretended.Load() {
			return errUnsettled
		}
	}
	if !t.elected.CompareAndSwap(elected, nil) { // raft has won again, and may have lost again
		return t.dropUnstoredMembers(a)
	}
	return nil
}

// contradict hands raft an entry that conflicts with the one that it believes in.
func (t *transport) contradict(a *Attachment, entry *raft.Log) raft.RPCResponse {
	t.node.standIn.Store(entry.Index)
	defer t.node.standIn.Store(0)
	return t.ask(t.ownRequest(a, entry), false)
}

// ownRequest returns a request in raft's present term that names no previous entry.
func (t *transport) ownRequest(a *Attachment, entries ...*raft.Log) raft.RPC {
	req := &raft.AppendEntriesRequest{Term: a.CurrentTerm(), Entries: entries}
	req.ProtocolVersion = a.protocolVersion()
	if address, id := a.LeaderWithID(); address != "" { // or raft would forget its leader
		req.ID, req.Addr = []byte(id), t.EncodePeer(id, address)
	}
	return raft.RPC{Command: req}
}

// findUnstored returns the entry for F5 if raft, in rejecting req, has truncated its log and
// stored nothing. Otherwise it returns nil.
func (t *transport) findUnstored(a *Attachment, req *raft.AppendEntriesRequest) *raft.Log {
	last := t.node.log.Visible().Log.Last()
	own := t.ownSnapshot(a) // after the log, which a new snapshot may have emptied
	end := max(last, own.index)
	if a.lastLog() <= end || end < req.PrevLogEntry || end >= lastCovered(req) {
		return nil
	}
	previous := nearest(req, end)
	has, err := t.node.has(previous)
	if err == nil && !has && previous != own {
		return nil
	}
	return after(req, end).Entries[0]
}

// hasUnstoredMembers reports whether raft, which has just stopped leading, should go back to the
// members that it last committed. If it errs, those are the ones that raft has anyway.
func (n *Node) hasUnstoredMembers(a *Attachment, elected *election) (bool, error) {
	members, log := a.members(), n.log.Visible()
	stored := elected.members
	if items := log.History.Items; len(items) > 0 && items[len(items)-1].Index > elected.last {
		configuration, _ := confdb.Decode(items[len(items)-1].Data)
		stored = configuration.Servers
	}
	if slices.Equal(members, stored) {
		return false, nil
	}
	// The history lacks an entry that is very large, or that a layer above has encoded. But raft
	// makes a change only when the one before is committed.
	for index := max(a.CommitIndex(), a.AppliedIndex()) + 1; index <= log.Log.Last(); index++ {
		var entry raft.Log
		err := n.log.Read(index, &entry)
		if errors.Is(err, errs.ErrCorrupt) || err == nil && changesMembership(&entry) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// StandIn is asked before each GetLog. It returns nil, unless raft must find an entry at index and
// the log has none, or one that is hidden. A stand-in has term 0, and so conflicts with any other entry.
func (n *Node) StandIn(index uint64, hidden bool) *raft.Log {
	switch {
	case index == 0:
		n.LookedUp()
	case index != n.standIn.Load():
	case hidden || errors.Is(n.log.Read(index, new(raft.Log)), raft.ErrLogNotFound):
		return &raft.Log{Index: index, Type: raft.LogNoop}
	}
	return nil
}

// PretendsToDelete reports whether the store must answer a DeleteRange that starts at from with nil,
// and do nothing.
func (n *Node) PretendsToDelete(from uint64) bool {
	pretends := from != 0 && from == n.pretendAt.Load()
	if pretends {
		n.pretended.Store(true)
	}
	return pretends
}
