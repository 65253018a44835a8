package replication

import (
	"math"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
)

const (
	kib = 1 << 10
	ms  = time.Millisecond
)

func TestAllowanceFollowsWhatTheLinkHasShown(t *testing.T) {
	const patience = 90 * ms
	for name, c := range map[string]struct {
		before allowance
		size   int64
		took   time.Duration
		want   int64
	}{
		"it grows sixteenfold":              {allowance{}, 100, ms, 1600},
		"twofold below a size that failed":  {allowance{failed: 101}, 100, 10 * ms, 200},
		"sixteenfold once that size passes": {allowance{failed: 100}, 100, ms, 1600},
		"only as far as there is time":      {allowance{}, 100, 50 * ms, 200},
		"it shrinks after a slow request":   {allowance{bytes: 1000}, 100, 200 * ms, 50},
		"a small request takes nothing":     {allowance{bytes: 1000}, 100, 10 * ms, 1000},
		"nor does a slow heartbeat":         {allowance{bytes: 1000}, 0, time.Second, 1000},
		"it has a limit":                    {allowance{}, maxRequest, 10 * ms, maxRequest},
	} {
		a := c.before
		a.passed(0, 10*ms, patience) // the round trip
		a.passed(c.size, c.took, patience)
		assert.Equal(t, c.want, a.limit(now), name)
	}
}

func TestAllowanceFallsToRaftsOwnSizeAfterAFailure(t *testing.T) {
	for _, extended := range []bool{false, true} {
		a := allowance{bytes: maxRequest}
		a.refused(1000, extended, now)
		assert.Zero(t, a.limit(now))
	}
}

func TestASizeThatFailedIsTriedAgainEverMoreRarely(t *testing.T) {
	var a allowance
	for _, seconds := range []time.Duration{5, 10, 20, 40, 80, 160, 320, 600, 600} {
		a.refused(1000, true, now)
		a.passed(500, ms, time.Second)
		assert.EqualValues(t, 500, a.limit(now.Add(seconds*time.Second-1)))
		assert.EqualValues(t, 1000, a.limit(now.Add(seconds*time.Second)))
	}
	a.passed(1000, ms, time.Second)
	assert.EqualValues(t, 16000, a.limit(now), "it has passed after all")
}

func TestCautionOutlastsATerm(t *testing.T) {
	var fs followers
	fs.get(2, "a", now).allowance.refused(1000, true, now)
	next := &fs.get(3, "a", now).allowance
	next.passed(500, ms, time.Second)
	assert.EqualValues(t, 500, next.limit(now))
}

func TestPartsHalveWithEachFailureAndEndAfterAWhile(t *testing.T) {
	a := allowance{bytes: maxRequest}
	for _, c := range []struct{ unanswered, want int64 }{
		{smallestPart, math.MaxInt64},
		{4000 * kib, 2000 * kib},
		{2000 * kib, 1000 * kib},
		{9000 * kib, 1000 * kib}, // one large entry
		{1000 * kib, smallestPart},
	} {
		a.unanswered(c.unanswered, now)
		assert.Equal(t, c.want, a.largestPart(now))
		assert.LessOrEqual(t, a.limit(now), c.want)
	}
	assert.EqualValues(t, int64(math.MaxInt64), a.largestPart(now.Add(partsFor)))
}

func TestPartsSayTogetherWhatTheRequestDoes(t *testing.T) {
	part := func(previous, n uint64) *raft.AppendEntriesRequest {
		req := request(previous, n)
		if previous > 3 {
			req.PrevLogTerm = term
		}
		return req
	}
	type requests = []*raft.AppendEntriesRequest
	for name, c := range map[string]struct {
		entries uint64
		limit   int64
		want    requests
	}{
		"a request with no entries": {0, 1, requests{part(3, 0)}},
		"it just fits":              {5, 5 * entryOverhead, requests{part(3, 5)}},
		"it does not":               {5, 2 * entryOverhead, requests{part(3, 2), part(5, 2), part(7, 1)}},
		"no entry fits":             {2, 1, requests{part(3, 1), part(4, 1)}},
	} {
		req := request(3, c.entries)
		assert.Equal(t, c.want, inParts(req, c.limit), name)
		assert.Equal(t, request(3, c.entries), req, name)
	}
}

func TestGatherTime(t *testing.T) {
	for name, c := range map[string]struct{ flush, round, want time.Duration }{
		"none on a fast disk and network": {ms / 10, ms / 2, 0},
		"half a flush":                    {4 * ms, 5 * ms, 2 * ms},
		"a part of a long round trip":     {ms / 10, 24 * ms, 3 * ms},
		"it has a limit":                  {time.Second, time.Second, longestGather},
	} {
		assert.Equal(t, c.want, gatherTime(c.flush, c.round, promptRounds-1), name)
		assert.Equal(t, max(c.want, shortestGather), gatherTime(c.flush, c.round, promptRounds), name)
	}
}

func TestWhichNoticesAreDue(t *testing.T) {
	const last = 9
	for name, c := range map[string]struct {
		matched, told, committed, term uint64
		underWay, due, again           bool
	}{
		"it has the whole log":       {last, 8, last, term, false, true, false},
		"that is not committed yet":  {last, 8, 8, term, false, false, true},
		"it has been told":           {last, last, last, term, false, false, false},
		"raft has more to send it":   {8, 7, last, term, false, false, false},
		"a notice is under way":      {last, 8, last, term, true, false, true},
		"another term has committed": {last, 8, last, term + 1, false, false, false},
	} {
		var fs followers
		f := fs.get(term, "a", now)
		f.matched, f.noticeUnderWay = c.matched, c.underWay
		f.idle = raft.AppendEntriesRequest{Term: term, PrevLogEntry: c.matched, LeaderCommitIndex: c.told}
		due, again := fs.notices(c.term, last, c.committed)
		assert.Equal(t, c.again, again, name)
		if assert.Equal(t, c.due, len(due) == 1, name) && c.due {
			assert.Equal(t, raft.AppendEntriesRequest{Term: term, PrevLogEntry: last, LeaderCommitIndex: last}, due[0].req)
			f.noticeUnderWay = false
			due, _ = fs.notices(c.term, last, c.committed)
			assert.Empty(t, due, "it is sent once")
		}
	}
}
