package lowtide

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/retention"
)

const (
	// maxSnapshotBackOff is how many times failures double the wait before the
	// next request.
	maxSnapshotBackOff = 5
	// A snapshot that frees less than one entry in smallGain waits the longest
	// back-off after the previous one. Otherwise a ceiling that the trailing
	// entries exceed would cost a snapshot for every few entries.
	smallGain = 8
)

// requester asks the attached raft for snapshots, one at a time.
type requester struct {
	mu       sync.Mutex
	raft     *raft.Raft
	frees    uint64        // what the last pass expected of a snapshot; zero if none is wanted
	tried    uint64        // what was expected of the last one that succeeded
	hurry    chan struct{} // non-nil while a request is under way; ends its wait
	queued   bool          // it waits for the Cleaner to give it a turn
	lastAt   int64         // when the last one succeeded, by the store's clock
	failures int
	failure  string
	requests uint64
}

func (q *requester) attach(r *raft.Raft) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.raft, q.tried, q.failures, q.failure = r, 0, 0, ""
}

func (q *requester) attached() *raft.Raft {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.raft
}

func (q *requester) setQueued(queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queued = queued
}

func (q *requester) stats() (requests uint64, failure string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requests, q.failure
}

// pursueCeilings asks for a snapshot if that brings the log nearer its ceilings,
// and reports what stands in the way. over says whether a ceiling on space is
// already exceeded rather than about to be.
func (s *Store) pursueCeilings(d retention.Decision, over, now bool) {
	q := &s.requester
	q.mu.Lock()
	defer q.mu.Unlock()
	var state *retention.Raft
	v := s.visible.Load()
	if q.raft != nil {
		state = &retention.Raft{
			Applied: q.raft.AppliedIndex(), LastIndex: v.log.Last(),
			TrailingLogs: q.raft.ReloadableConfig().TrailingLogs, Failure: q.failure,
		}
	}
	remedy := d.Remedy(v.marks.Requested, state)
	if remedy.Frees != 0 && remedy.Frees == q.tried {
		// Raft counts entries as applied that no snapshot covers, such as no-ops.
		remedy = retention.Remedy{Obstacle: cmp.Or(remedy.Obstacle, "raft's snapshot does not cover the entries")}
	}
	interval := s.policy.Load().interval()
	gain := remedy.Frees - min(remedy.Frees, max(v.marks.Requested, v.log.First()))
	recent := time.Duration(s.clock.now()-q.lastAt)>>maxSnapshotBackOff < interval
	if remedy.Frees != 0 && gain < v.log.Entries()/smallGain && recent && !now {
		remedy = retention.Remedy{Obstacle: cmp.Or(remedy.Obstacle, "a snapshot would free too little yet")}
	}
	if q.queued && remedy.Frees != 0 {
		remedy.Obstacle = cmp.Or(remedy.Obstacle, "other stores are taking snapshots (MaxSnapshots)")
	}
	if d.Ceiling != "MaxAge" && !over {
		remedy.Obstacle = ""
	}
	s.reportCeiling(d.Ceiling, remedy.Obstacle)

	if q.frees = remedy.Frees; q.frees == 0 {
		return
	}
	if q.hurry == nil {
		q.hurry = make(chan struct{}, 1)
		// The jitter keeps a cluster's nodes from all pausing together.
		wait := rand.N(interval) + max(0, interval*(1<<q.failures-1))
		go s.requestSnapshot(wait, q.hurry)
	}
	if now && len(q.hurry) == 0 {
		q.hurry <- struct{}{}
	}
}

// reportCeiling logs one line each time the obstacle changes.
func (s *Store) reportCeiling(ceiling, obstacle string) {
	var unmet string
	if obstacle != "" {
		unmet = ceiling + ": " + obstacle
	}
	if before := s.health.ceilingUnmet.Swap(&unmet); unmet != "" && (before == nil || *before != unmet) {
		s.opts.Logger.Warn("a retention ceiling cannot be met", "ceiling", ceiling, "reason", obstacle)
	}
}

// requestSnapshot has a goroutine of its own and holds no lock, because raft's
// Snapshot blocks, takes no context and calls DeleteRange. Close does not wait
// for it.
func (s *Store) requestSnapshot(wait time.Duration, hurry <-chan struct{}) {
	q, pool := &s.requester, s.opts.Cleaner.pool
	select {
	case <-time.After(wait):
	case <-hurry:
	case <-s.life.Done():
	}
	q.setQueued(true)
	release, err := pool.AcquireSnapshot(s.life)
	q.setQueued(false)
	if err != nil {
		return
	}
	defer release()

	q.mu.Lock()
	defer q.mu.Unlock()
	// Raft may have taken a snapshot of its own during the wait.
	if r, frees := q.raft, q.frees; frees > s.visible.Load().marks.Requested && s.writable() == nil {
		q.requests++
		q.mu.Unlock()
		pool.CountSnapshot()
		// Raft counts an entry as applied once it is queued for the FSM.
		if r.Stats()["fsm_pending"] != "0" {
			frees = 0
		}
		err := r.Snapshot().Error()
		q.mu.Lock()
		if err != nil {
			q.failure, q.failures = err.Error(), min(q.failures+1, maxSnapshotBackOff)
		} else {
			q.failure, q.failures, q.tried, q.lastAt = "", 0, frees, s.clock.now()
		}
	}
	q.hurry, q.frees = nil, 0
	s.member.Wake()
}
