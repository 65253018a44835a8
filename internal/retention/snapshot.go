package retention

// Raft is what the rules know of the attached raft.
type Raft struct {
	Applied      uint64
	LastIndex    uint64
	TrailingLogs uint64
	// Failure is why the last snapshot that was asked for failed, if it did.
	Failure string
}

// Remedy is what can be done about a ceiling that the mark does not satisfy.
type Remedy struct {
	// Frees is the requested mark that a snapshot would bring, or zero if it
	// would free nothing. A useless snapshot is not harmless: it evicts the one
	// that raft could fall back on.
	Frees uint64
	// Obstacle is why the ceiling stays unmet. It is empty if a snapshot will
	// meet it.
	Obstacle string
}

// Remedy judges d's ceiling, given the requested mark. r is nil when no raft is
// attached.
func (d Decision) Remedy(requested uint64, r *Raft) (remedy Remedy) {
	if d.Ceiling == "" {
		return remedy
	}
	held := d.Hold != nil && d.Hold.Index < d.Want
	var reach uint64
	if r != nil && r.LastIndex > r.TrailingLogs && r.Applied > 0 {
		reach = min(r.Applied, r.LastIndex-r.TrailingLogs) + 1
	}
	if reach > requested && (!held || d.Hold.Index > requested) {
		remedy.Frees = reach
	}
	switch {
	case held:
		remedy.Obstacle = holdName(*d.Hold) + " keeps the entries"
	case r == nil:
		remedy.Obstacle = "no raft is attached to take a snapshot"
	case remedy.Frees > 0 && r.Failure != "":
		remedy.Obstacle = "the snapshot failed: " + r.Failure
	case reach >= d.Want:
	case r.LastIndex-min(r.LastIndex, r.TrailingLogs)+1 < d.Want:
		remedy.Obstacle = "raft keeps its trailing entries (TrailingLogs)"
	default:
		remedy.Obstacle = "raft has not applied the entries yet"
	}
	return remedy
}
