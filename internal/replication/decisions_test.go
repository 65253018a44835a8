package replication

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
)

var now = time.Unix(1e6, 0)

func ago(seconds time.Duration) time.Time { return now.Add(-seconds * time.Second) }

func TestSuccessor(t *testing.T) {
	const timeout = 10 * time.Second
	var (
		good      = follower{reachable: true, answered: now, stored: true, matched: 5}
		better    = follower{reachable: true, answered: now, stored: true, matched: 6}
		cutOff    = follower{answered: now, stored: true}
		silent    = follower{reachable: true, answered: ago(11), stored: true}
		untried   = follower{reachable: true, answered: now}
		slow      = follower{reachable: true, answered: now, stored: true, took: timeout / 2}
		hung      = follower{reachable: true, answered: now, stored: true, busySince: ago(5)}
		justAsked = follower{reachable: true, answered: now, stored: true, busySince: ago(1)}
	)
	type voters = map[raft.ServerID]*follower
	for name, c := range map[string]struct {
		others  voters
		stalled time.Duration
		want    raft.ServerID // empty to stay
	}{
		"the one with most of the log": {voters{"a": &good, "b": &better}, timeout, "b"},
		"one has just been sent more":  {voters{"a": &good, "b": &justAsked}, timeout, "a"},
		"three of five are enough":     {voters{"a": &good, "b": &better, "c": &good, "d": &cutOff}, timeout, "b"},
		"two of four are not":          {voters{"a": &good, "b": &good, "c": &cutOff}, timeout, ""},
		"the only voter":               {voters{}, timeout, ""},
		"one of two cannot elect":      {voters{"a": &good}, lastResort * timeout, ""},
		"one is cut off":               {voters{"a": &good, "b": &cutOff}, lastResort * timeout, ""},
		"one has gone silent":          {voters{"a": &good, "b": &silent}, lastResort * timeout, ""},
		"one was never heard from":     {voters{"a": &good, "b": nil}, lastResort * timeout, ""},
		"one has stored nothing yet":   {voters{"a": &good, "b": &untried}, timeout, ""},
		"one was slow too":             {voters{"a": &good, "b": &slow}, timeout, ""},
		"one hangs too":                {voters{"a": &good, "b": &hung}, lastResort*timeout - 1, ""},
		"a slow one as a last resort":  {voters{"a": &good, "b": &slow}, lastResort * timeout, "a"},
	} {
		// A non-voter is the best of all, and never counts.
		fs := followers{byID: voters{"learner": {reachable: true, answered: now, stored: true, matched: 9}}}
		servers := []raft.Server{voter("self"), {ID: "learner", Suffrage: raft.Nonvoter}}
		for id, f := range c.others {
			servers, fs.byID[id] = append(servers, voter(id)), f
		}
		best, ok := fs.successor("self", servers, c.stalled, timeout, now)
		if assert.Equal(t, c.want != "", ok, name) && ok {
			assert.Equal(t, c.want, best.ID, name)
		}
	}
}

func TestNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		follower follower
		index    uint64
		counts   bool
	}{
		"the last entry that it has":        {follower{matched: 7, progressed: ago(59), answered: now}, 7, true},
		"everything, until it is known":     {follower{progressed: now, answered: now}, 0, true},
		"its time is up":                    {follower{matched: 7, progressed: ago(60), answered: ago(60)}, 7, false},
		"heartbeats alone keep nothing":     {follower{matched: 7, progressed: ago(60), answered: now}, 7, false},
		"what follows a snapshot under way": {follower{matched: 7, snapshot: 50, progressed: ago(600), answered: now}, 50, true},
		"it died during the snapshot":       {follower{matched: 7, snapshot: 50, progressed: ago(600), answered: ago(60)}, 7, false},
	} {
		index, counts := c.follower.needs(time.Minute, now)
		if assert.Equal(t, c.counts, counts, name) && counts {
			assert.Equal(t, c.index, index, name)
		}
	}
}

func TestHeard(t *testing.T) {
	accepted, rejected := &raft.AppendEntriesResponse{Term: term, Success: true}, &raft.AppendEntriesResponse{Term: term}
	before := follower{matched: 3, progressed: ago(9), answered: ago(9), reachable: true, busySince: ago(2)}
	for name, c := range map[string]struct {
		req    *raft.AppendEntriesRequest
		resp   *raft.AppendEntriesResponse
		change func(*follower)
	}{
		"a heartbeat is no progress": {request(0, 0), accepted, func(f *follower) { f.answered = now }},
		"a request with no entries is": {request(4, 0), accepted, func(f *follower) {
			f.answered, f.progressed, f.matched = now, now, 4
		}},
		"entries": {request(3, 5), accepted, func(f *follower) {
			f.answered, f.progressed, f.matched = now, now, 8
			f.stored, f.took, f.busySince = true, 2*time.Second, time.Time{}
			f.idle = raft.AppendEntriesRequest{Term: term, PrevLogEntry: 8, PrevLogTerm: term}
		}},
		"a rejection": {request(3, 5), rejected, func(f *follower) {
			f.answered, f.took, f.busySince = now, 2*time.Second, time.Time{}
		}},
		"no answer":    {request(0, 0), nil, func(f *follower) { f.reachable = false }},
		"a later term": {request(4, 0), &raft.AppendEntriesResponse{Term: term + 1, Success: true}, func(f *follower) { f.reachable = false }},
	} {
		got, want := before, before
		got.heard(exchange{req: c.req, sent: ago(2), resp: c.resp}, time.Second, now)
		c.change(&want)
		got.allowance = want.allowance // which has a test of its own
		assert.Equal(t, want, got, name)
	}
}

func TestQuorumHas(t *testing.T) {
	fs := followers{byID: map[raft.ServerID]*follower{"near": {matched: 9}, "far": {matched: 5}, "learner": {matched: 9}}}
	learner := raft.Server{ID: "learner", Suffrage: raft.Nonvoter}
	for name, c := range map[string]struct {
		servers []raft.Server
		want    uint64
	}{
		"one follower of two":    {[]raft.Server{voter("self"), voter("near"), voter("far")}, 9},
		"two of four":            {[]raft.Server{voter("self"), voter("near"), voter("far"), voter("silent"), voter("dead")}, 5},
		"a non-voter is no help": {[]raft.Server{voter("self"), learner, voter("far")}, 5},
		"a leader that has left": {[]raft.Server{voter("near"), voter("far")}, 5},
	} {
		assert.Equal(t, c.want, fs.quorumHas("self", c.servers), name)
	}
}

func TestProgressBelongsToOneTerm(t *testing.T) {
	var fs followers
	fs.get(2, "a", now).matched = 5
	fs.get(1, "a", now).matched = 9
	assert.EqualValues(t, 5, fs.get(2, "a", now).matched)
	assert.Zero(t, fs.get(3, "a", now).matched)
}

func TestWithSafeCommit(t *testing.T) {
	for name, c := range map[string]struct{ previous, entries, commit, want uint64 }{
		"behind the entries":  {5, 3, 6, 6},
		"at the last entry":   {5, 3, 8, 8},
		"past the last entry": {5, 3, 9, 8},
		"no entries":          {5, 0, 9, 5},
		"a heartbeat":         {0, 0, 0, 0},
	} {
		req, want := request(c.previous, c.entries), request(c.previous, c.entries)
		req.LeaderCommitIndex, want.LeaderCommitIndex = c.commit, c.want
		assert.Equal(t, want, withSafeCommit(req), name)
		assert.Equal(t, c.commit, req.LeaderCommitIndex, name)
	}
}

func TestACommitIndexCountsOnlyIfTheRequestReachesItOrTheLeadersTerm(t *testing.T) {
	for name, c := range map[string]struct {
		entries, leaderTerm, commit uint64
		counts                      bool
	}{
		"the leader's term":             {3, term, 20, true},
		"an earlier term":               {3, term + 1, 20, false},
		"an earlier term, up to it":     {3, term + 1, 8, true},
		"an earlier term, and no entry": {0, term + 1, 6, false},
	} {
		req := request(5, c.entries)
		req.Term, req.LeaderCommitIndex = c.leaderTerm, c.commit
		assert.Equal(t, c.counts, !mayBeLeftovers(req), name)
	}
}

func TestSkipCovered(t *testing.T) {
	snapshot := position{10, term}
	for name, c := range map[string]struct {
		previous, previousTerm, entries uint64
		checked                         bool
		first                           uint64 // of the entries that are left, or zero
	}{
		"it follows the snapshot":       {10, term, 2, false, 11},
		"it reaches past the snapshot":  {8, 1, 4, false, 11},
		"it ends before the snapshot":   {5, 1, 2, false, 0},
		"another term at the snapshot":  {10, 1, 2, true, 11},
		"a later term before it":        {5, term + 1, 0, true, 0},
		"it starts after the snapshot":  {11, term, 2, true, 12},
		"it starts at the log's origin": {0, 0, 12, false, 11},
	} {
		req := request(c.previous, c.entries)
		req.PrevLogTerm = c.previousTerm
		skipCovered(req, snapshot)
		assert.Equal(t, c.checked, req.PrevLogEntry != 0, name)
		if assert.Equal(t, c.first != 0, len(req.Entries) > 0, name) && c.first != 0 {
			assert.Equal(t, c.first, req.Entries[0].Index, name)
		}
	}
}

func TestTheLastResortDoublesEachTimeItRunsOut(t *testing.T) {
	const timeout = time.Hour
	n := new(Node)
	for i, c := range []struct {
		quick   bool
		stalled time.Duration
		want    bool
	}{
		{false, 4*timeout - 1, false},
		{false, 4 * timeout, true},
		{false, 8*timeout - 1, false},
		{true, timeout, true}, // which is no last resort, and so doubles nothing
		{false, 8 * timeout, true},
		{false, 16*timeout - 1, false},
		{false, 16 * timeout, true},
	} {
		for _, id := range []raft.ServerID{"a", "b"} {
			*n.followers.get(term, id, now) = follower{reachable: true, answered: time.Now(), stored: c.quick}
		}
		_, ok := n.giveWayLocked("self", []raft.Server{voter("self"), voter("a"), voter("b")}, c.stalled, timeout)
		assert.Equal(t, c.want, ok, "step %d", i)
		assert.Equal(t, !ok, n.followers.byID["a"].reachable, "step %d: giving way outdates the held answers", i)
	}
}
