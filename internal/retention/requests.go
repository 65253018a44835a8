package retention

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// maxRequestBackOff is how many times failures double the wait before the next request. A
// snapshot counts as recent for as long as the longest of those waits.
const maxRequestBackOff = 5

// requests are those that ceilings make of raft for a snapshot, one at a time.
type requests struct {
	mu    sync.Mutex
	unmet string // a ceiling, and its obstacle

	frees  uint64        // Remedy.Frees of the last pass; zero if no snapshot is wanted
	hurry  chan struct{} // not nil while a request is under way; a send ends its wait
	queued atomic.Bool   // the request waits for its turn in the pool
	count  uint64

	expected uint64 // what the last snapshot that succeeded was to free
	lastAt   int64  // when it succeeded, by the store's clock
	failures int
	failure  string
}

func (q *requests) forgetPast() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expected, q.failures, q.failure = 0, 0, ""
}

// pursueCeiling asks for a snapshot if the rules call for one, and logs what stands
// in the way each time that changes. An urgent request does not wait.
func (k *Keeper) pursueCeiling(d Decision, over, urgent bool) {
	q, s, interval := &k.requests, k.journal.Visible(), k.policy.Load().interval()
	q.mu.Lock()
	defer q.mu.Unlock()
	situation := Situation{
		Requested: s.Marks.Requested, First: s.Log.First(), Last: s.Log.Last(), Entries: s.Log.Entries(), Over: over,
		Failure: q.failure, Expected: q.expected, Queued: q.queued.Load(),
		Recent: !urgent && time.Duration(k.journal.Now()-q.lastAt)>>maxRequestBackOff < interval,
	}
	if r := k.raft.Load(); r != nil {
		situation.Attached, situation.Applied = true, r.AppliedIndex()
		situation.TrailingLogs = r.ReloadableConfig().TrailingLogs
	}
	remedy := d.Remedy(situation)
	var unmet string
	if remedy.Obstacle != "" {
		unmet = fmt.Sprintf("%s: %s", d.Ceiling, remedy.Obstacle)
	}
	if unmet != "" && unmet != q.unmet {
		k.config.Logger.Warn("a retention ceiling cannot be met", "ceiling", d.Ceiling, "reason", string(remedy.Obstacle))
	}
	q.unmet, q.frees = unmet, remedy.Frees
	if q.frees == 0 {
		return
	}
	if q.hurry == nil {
		q.hurry = make(chan struct{}, 1)
		// The jitter keeps a cluster's nodes from all pausing together.
		go k.requestSnapshot(rand.N(interval)+max(0, interval*(1<<q.failures-1)), q.hurry)
	}
	if urgent && len(q.hurry) == 0 {
		q.hurry <- struct{}{}
	}
}

// requestSnapshot has a goroutine of its own and holds no lock while raft works,
// because raft's Snapshot blocks, takes no context and calls DeleteRange. Close does
// not wait for it.
func (k *Keeper) requestSnapshot(wait time.Duration, hurry <-chan struct{}) {
	q := &k.requests
	select {
	case <-time.After(wait):
	case <-hurry:
	case <-k.config.Life.Done():
	}
	q.queued.Store(true)
	release, err := k.pool.AcquireSnapshot(k.config.Life)
	q.queued.Store(false)
	if err != nil {
		return
	}
	defer release()

	q.mu.Lock()
	defer q.mu.Unlock()
	// Raft may have taken a snapshot of its own during the wait.
	r, frees := k.raft.Load(), q.frees
	if frees > k.journal.Visible().Marks.Requested && k.journal.Writable() == nil {
		q.count++
		q.mu.Unlock()
		k.pool.snapshotRequests.Add(1)
		// Raft counts an entry as applied once it is queued for the FSM, so with a
		// queue the snapshot may cover less than was expected of it.
		if r.Stats()["fsm_pending"] != "0" {
			frees = 0
		}
		err := r.Snapshot().Error()
		q.mu.Lock()
		if err != nil {
			q.failure, q.failures = err.Error(), min(q.failures+1, maxRequestBackOff)
		} else {
			q.failure, q.failures, q.expected, q.lastAt = "", 0, frees, k.journal.Now()
		}
	}
	q.hurry, q.frees = nil, 0
	k.member.Wake()
}
