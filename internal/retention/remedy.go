package retention

import "cmp"

// Obstacle is why a ceiling stays unmet. Its text is what users are told.
type Obstacle string

// The obstacles, but for a hold and a snapshot's error.
const (
	NoRaft     Obstacle = "no raft is attached to take a snapshot"
	Trailing   Obstacle = "raft keeps its trailing entries (TrailingLogs)"
	NotApplied Obstacle = "raft has not applied the entries yet"
	NotCovered Obstacle = "raft's snapshot does not cover the entries"
	TooLittle  Obstacle = "a snapshot would free too little yet"
	Queued     Obstacle = "other stores are taking snapshots (MaxSnapshots)"
)

// Situation is what decides whether a snapshot can help with a ceiling.
type Situation struct {
	// Requested is the requested mark. First, Last and Entries describe the log.
	Requested, First, Last, Entries uint64
	// Over is set if a ceiling on space is exceeded, and not only about to be.
	Over bool

	// Attached is set if there is a raft to ask. The next two fields are its own.
	Attached              bool
	Applied, TrailingLogs uint64

	// Failure is why the last snapshot that was asked for failed, if it did.
	Failure string
	// Expected is what Remedy.Frees was for the last snapshot that succeeded, and
	// Recent is set if that was not long ago.
	Expected uint64
	Recent   bool
	// Queued is set while a request waits for other stores' snapshots.
	Queued bool
}

// Remedy is what can be done about a ceiling that the mark does not satisfy.
type Remedy struct {
	// Frees is the requested mark that a snapshot would bring, or zero if none
	// should be taken. A useless snapshot is not harmless: it evicts the one that
	// raft could fall back on.
	Frees uint64
	// Obstacle is why the ceiling stays unmet. It is zero if a snapshot will meet it.
	Obstacle Obstacle
}

// A snapshot that frees less than one entry in smallGain is put off while the last
// one is recent. Otherwise a ceiling that the trailing entries alone exceed would
// cost a snapshot for every few entries.
const smallGain = 8

// Remedy decides whether to ask raft for a snapshot, and what to tell the user.
func (d Decision) Remedy(s Situation) Remedy {
	if d.Ceiling == "" {
		return Remedy{}
	}
	r := d.withSnapshot(s)
	gain := r.Frees - min(r.Frees, max(s.Requested, s.First))
	var delay Obstacle
	switch {
	case r.Frees == 0:
	case r.Frees == s.Expected:
		// Raft counts entries as applied that no snapshot covers, such as no-ops.
		r.Frees, delay = 0, NotCovered
	case s.Recent && gain < s.Entries/smallGain:
		r.Frees, delay = 0, TooLittle
	case s.Queued:
		delay = Queued
	}
	r.Obstacle = cmp.Or(r.Obstacle, delay)
	if d.Ceiling != MaxAge && !s.Over {
		r.Obstacle = "" // the rules act early, and nothing is wrong yet
	}
	return r
}

// withSnapshot says what a snapshot would free now, and what would still be in the way.
func (d Decision) withSnapshot(s Situation) (r Remedy) {
	held := d.Hold != nil && d.Hold.Index < d.Want
	var reach uint64
	if s.Last > s.TrailingLogs && s.Applied > 0 {
		reach = min(s.Applied, s.Last-s.TrailingLogs) + 1
	}
	if reach > s.Requested && (!held || d.Hold.Index > s.Requested) {
		r.Frees = reach
	}
	switch {
	case held:
		r.Obstacle = Obstacle(named("hold", d.Hold.Name) + " keeps the entries")
	case !s.Attached:
		r.Obstacle = NoRaft
	case r.Frees > 0 && s.Failure != "":
		r.Obstacle = Obstacle("the snapshot failed: " + s.Failure)
	case reach >= d.Want:
	case s.Last-min(s.Last, s.TrailingLogs)+1 < d.Want:
		r.Obstacle = Trailing
	default:
		r.Obstacle = NotApplied
	}
	return r
}
