package cluster

import "slices"

// breach is a kind of failure.
type breach string

const (
	diverged    breach = "state machines differ"
	lostWrite   breach = "an acknowledged write is lost"
	cannotStart breach = "a node cannot start"

	brokenHold breach = "a hold is not honoured"
	unflushed  breach = "a node vouched for an entry that its disk did not have"
	deluded    breach = "VerifyLeader confirms a node that has been cut off"
	misread    breach = "Committed yields something else than the committed log"
	nodeFailed breach = "a node failed"

	panicked breach = "raft panics"
	stuck    breach = "no convergence"
	// stuckUntilSnapshots is a cluster that converges only if its leader takes more snapshots.
	stuckUntilSnapshots breach = "no convergence without further snapshots"

	// These take the place of diverged if the first entry on which state machines or readers differ is one that
	// a node without the wrapper held uncommitted when the fault struck it. See process.suspect.

	// divergedByHeartbeat follows an append as leader, in a term that the node did not stand in. On lowtide
	// that is a no-op, which looks like the successor's, or a change of members, which raft adopts even if it is refused.
	divergedByHeartbeat breach = "state machines differ, after a heartbeat raised the term under a leader"
	// divergedByRead follows a failure of the read with which a follower checks a request, in raft-boltdb.
	divergedByRead breach = "state machines differ, after a follower failed to read its log"
	// divergedUnseen follows a truncation, a wipe or such a read that failed above the store.
	divergedUnseen breach = "state machines differ, after a failure that the store did not see"

	// divergedByMembers follows the election of a node without the wrapper that has forgotten a change of
	// members, by installing a snapshot that it was already past. Its store is not told which snapshot that was.
	// Raft also forgets its members for those of a change that it has failed to store.
	divergedByMembers breach = "state machines differ, after a node led with members that it had gone back to"

	// boltsOwn is what a sheltered node on raft-boltdb suffers, or causes, through
	// what its log has or lacks below its snapshot. It takes the place of diverged only if such a leader has a
	// follower commit a write that its Restore had aborted, just as it would if the write had come a moment earlier.
	boltsOwn breach = "raft-boltdb's log disagrees with its snapshot"
)

// outcome is the worst that happened in a run.
type outcome struct {
	name     string
	breaches []breach
}

var (
	unsafeOutcome  = &outcome{"diverged, or lost a write", []breach{diverged, lostWrite}}
	ruinedOutcome  = &outcome{"a node cannot start", []breach{cannotStart}}
	racedOutcome   = &outcome{"apart: raft's heartbeat race", []breach{divergedByHeartbeat}}
	forgotOutcome  = &outcome{"apart: a leader that had forgotten members", []breach{divergedByMembers}}
	misreadOutcome = &outcome{"apart: a follower's failed read", []breach{divergedByRead}}
	unseenOutcome  = &outcome{"apart: a call that failed above the store", []breach{divergedUnseen}}
	brokenOutcome  = &outcome{"another check failed", []breach{brokenHold, unflushed, deluded, misread, nodeFailed}}
	panicOutcome   = &outcome{"raft panics", []breach{panicked}}
	stuckOutcome   = &outcome{"stuck until a restart, or for ever", []breach{stuck}}
	delayedOutcome = &outcome{"stuck until further snapshots", []breach{stuckUntilSnapshots}}
	boltsOutcome   = &outcome{"apart: raft-boltdb's own fault", []breach{boltsOwn}}
	fineOutcome    = &outcome{name: "fine"}
)

// outcomes has the worst first.
var outcomes = []*outcome{
	unsafeOutcome, ruinedOutcome, racedOutcome, forgotOutcome, misreadOutcome, unseenOutcome, brokenOutcome,
	panicOutcome, stuckOutcome, delayedOutcome, boltsOutcome, fineOutcome,
}

// survivable is what raft can do to a store alone that costs no data.
var survivable = []*outcome{panicOutcome, stuckOutcome, delayedOutcome, fineOutcome}

func worstOf(failures []breach) *outcome {
	for _, o := range outcomes {
		if slices.ContainsFunc(failures, func(b breach) bool { return slices.Contains(o.breaches, b) }) {
			return o
		}
	}
	return fineOutcome
}
