package replication

import (
	"iter"
	"math"
	"time"

	"github.com/hashicorp/raft"
)

// Raft puts at most MaxAppendEntries into a request, and a follower flushes once for each. So
// the wrapper adds to raft's own request, from which raft then learns what was sent.
//
// Invariants:
//
//   - E1. A request is never shortened. A raft that did not notice would count entries that
//     the follower lacks.
//   - E2. The added entries are read as raft reads them, through whatever lies between it
//     and the store. None are added under another transport, which may rewrite the ones it sees.
//   - E3. Only a member that accepted the previous request gets more, and no more than its
//     allowance. That grows only as far as the link has shown that it is quick, and falls to
//     raft's own size after a failure.
//   - E4. Raft's own request can be too large as well, since it has what a pipeline would have
//     sent bit by bit. After a large one has had no answer, they go in parts for a while.
//   - E5. Past raft's own last entry, only this term's are added. The store can have older ones
//     there, if a layer above it failed after it had stored them, and raft is about to replace those.

const (
	// maxRequest bounds a round, and what is added up to. It is half of gRPC's default limit.
	maxRequest = 2 << 20
	// entryOverhead is about what a transport adds to each entry.
	entryOverhead = 96
	// A size that has failed is not tried again for firstCaution, which doubles with each
	// further failure up to lastCaution.
	firstCaution, lastCaution = 5 * time.Second, 10 * time.Minute
	// Requests go in parts for partsFor. Each failure halves those, down to smallestPart.
	smallestPart, partsFor = 512 << 10, 30 * time.Second
)

// allowance is how large the requests to one follower may be made.
type allowance struct {
	bytes int64
	// roundTrip is the shortest time in which the follower has answered anything.
	roundTrip time.Duration

	// failed is the size of the last extended request that failed, until one as large succeeds.
	// Half of it is the limit until retry.
	failed  int64
	caution time.Duration
	retry   time.Time

	// part is the most that is sent at once, until whole.
	part  int64
	whole time.Time
}

func (a *allowance) limit(now time.Time) int64 {
	limit := min(a.bytes, a.largestPart(now))
	if now.Before(a.retry) {
		return min(limit, a.failed/2)
	}
	return limit
}

func (a *allowance) largestPart(now time.Time) int64 {
	if now.Before(a.whole) {
		return a.part
	}
	return math.MaxInt64
}

// unanswered notes that a request to which nothing was added has had no answer.
func (a *allowance) unanswered(size int64, now time.Time) {
	if size > smallestPart {
		a.part, a.whole = max(min(size/2, a.largestPart(now)), smallestPart), now.Add(partsFor)
	}
}

// inParts returns requests that together say what req does. Each has at most limit bytes, or one entry.
func inParts(req *raft.AppendEntriesRequest, limit int64) (parts []*raft.AppendEntriesRequest) {
	rest, count, size := req, 0, int64(0)
	for _, entry := range req.Entries {
		if count > 0 && size+sizeOf(entry) > limit {
			part := *rest
			part.Entries = rest.Entries[:count]
			parts = append(parts, &part)
			rest, count, size = after(rest, lastCovered(&part)), 0, 0
		}
		count, size = count+1, size+sizeOf(entry)
	}
	return append(parts, rest)
}

// passed notes that a request was accepted. No request should keep the link for longer than
// patience, since heartbeats may queue behind it.
func (a *allowance) passed(size int64, took, patience time.Duration) {
	if a.roundTrip == 0 || took < a.roundTrip {
		a.roundTrip = took
	}
	if size == 0 {
		return
	}
	if size >= a.failed {
		a.failed, a.caution, a.retry = 0, 0, time.Time{}
	}
	growth := 16.0
	if a.failed != 0 {
		growth = 2
	}
	inTime := float64(patience+a.roundTrip) / float64(max(took, 1))
	next := int64(min(float64(size)*min(growth, inTime), maxRequest))
	if inTime < 1 || next > a.bytes {
		a.bytes = next
	}
}

// refused notes that a request with entries has failed, or was rejected.
func (a *allowance) refused(size int64, extended bool, now time.Time) {
	a.bytes = 0
	if extended {
		a.failed, a.caution = size, min(max(2*a.caution, firstCaution), lastCaution)
		a.retry = now.Add(a.caution)
	}
}

func sizeOf(entries ...*raft.Log) (bytes int64) {
	for _, entry := range entries {
		bytes += int64(len(entry.Data)) + int64(len(entry.Extensions)) + entryOverhead
	}
	return bytes
}

// extend adds to req the entries that are durable or whose round has begun, and reports whether
// there were any. admit must follow, to make sure that they are from this leader's log.
func (t *transport) extend(a *Attachment, id raft.ServerID, req *raft.AppendEntriesRequest) bool {
	n, now := t.node, time.Now()
	last := n.log.Visible().Log.Last()
	if a.covered || isHeartbeat(req) || last <= lastCovered(req) {
		return false
	}
	n.mu.Lock()
	if open := n.openRoundLocked(); open != nil {
		last = min(last, open.first-1)
	}
	f := n.followers.get(req.Term, id, now)
	inStep, room := f.stored && f.matched == req.PrevLogEntry, f.allowance.limit(now)-sizeOf(req.Entries...)
	n.mu.Unlock()
	// Raft sends a member that it has removed only the entries up to that removal.
	if !inStep || !a.hasMember(id) {
		return false
	}

	known := a.LastIndex() // before any entry is read
	own := len(req.Entries)
	for entry := range a.entries(lastCovered(req)+1, last, room) {
		if entry.Index > known && entry.Term != req.Term {
			break
		}
		req.Entries = append(req.Entries, entry)
	}
	return len(req.Entries) > own
}

// entries yields those from first to last as raft reads them (E2), as far as they fit in room. It
// stops at one that cannot be read, which raft then meets by itself.
func (a *Attachment) entries(first, last uint64, room int64) iter.Seq[*raft.Log] {
	return func(yield func(*raft.Log) bool) {
		for index := first; index <= last && room > 0; index++ {
			entry := new(raft.Log)
			err := a.logs.GetLog(index, entry)
			room -= sizeOf(entry)
			if err != nil || room < 0 || !yield(entry) {
				return
			}
		}
	}
}
