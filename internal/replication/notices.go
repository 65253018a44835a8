package replication

import (
	"time"

	"github.com/hashicorp/raft"
)

// A follower learns of a commit from the next request. When none follows, raft leaves that to
// its CommitTimeout. The wrapper sends a notice instead: the request with no entries that raft
// would send then. Raft is not told of it or of its answer.
//
// Raft's main loop commits shortly after it gets an answer, and does not say when. So the wrapper
// looks after soonestPoll, and a few times more while a follower has entries that are not committed.

// notice is a request for a follower.
type notice struct {
	id      raft.ServerID
	address raft.ServerAddress
	to      *follower
	req     raft.AppendEntriesRequest
}

// noticeSoon is called when raft is about to get an answer that may commit entries.
func (t *transport) noticeSoon() {
	t.noticePoll.Store(int64(soonestPoll))
	t.noticeTimer.Reset(soonestPoll)
}

func (t *transport) sendNotices() {
	n, a := t.node, t.attachment()
	if a == nil || t.life.Err() != nil {
		return
	}
	n.commits.announce()
	// The term is read last: in a later one, the commit index may name other entries.
	last, committed, term := n.log.Visible().Log.Last(), a.CommitIndex(), a.CurrentTerm()
	n.mu.Lock()
	due, again := n.followers.notices(term, last, committed)
	n.mu.Unlock()

	for _, due := range due {
		go t.sendNotice(due)
	}
	if poll := 2 * time.Duration(t.noticePoll.Load()); again && poll <= latestPoll {
		t.noticePoll.Store(int64(poll))
		t.noticeTimer.Reset(poll)
	}
}

func (t *transport) sendNotice(due notice) {
	if t.checkDisk(&due.req) == nil {
		// If this is lost, raft's own request follows.
		_ = t.Transport.AppendEntries(due.id, due.address, &due.req, new(raft.AppendEntriesResponse))
	}
	t.node.mu.Lock()
	defer t.node.mu.Unlock()
	due.to.noticeUnderWay = false
}

// notices returns those that are due, for a log that ends at last, and notes them as sent. Only
// a follower that has the whole log needs one, and it gets one at a time. again says that more
// may soon be due.
func (fs *followers) notices(term, last, committed uint64) (due []notice, again bool) {
	if fs.term != term {
		return nil, false
	}
	for id, f := range fs.byID {
		if f.matched != last || f.idle.PrevLogEntry != last || f.idle.LeaderCommitIndex >= last {
			continue
		}
		if committed < last || f.noticeUnderWay {
			again = true
			continue
		}
		f.idle.LeaderCommitIndex, f.noticeUnderWay = last, true
		due = append(due, notice{id, f.address, f, f.idle})
	}
	return due, again
}
