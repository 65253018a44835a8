package cluster

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// event is something that a run counts.
type event string

const (
	acknowledged  event = "acknowledged writes"
	elected       event = "leaders"
	rejected      event = "rejected AppendEntries"
	installed     event = "installed snapshots"
	powerCut      event = "power cuts"
	cutInMidWrite event = "power cuts in a write or a flush"
	failedFlush   event = "failed flushes"
	transferred   event = "transfers of leadership"
	urged         event = "calls to stand for election at once"
	grewFromOne   event = "second voters"
	shrankToOne   event = "returns to one voter"
	addedNonvoter event = "new non-voters"
	followed      event = "entries read with Committed"
	joined        event = "joins"
	removed       event = "removals"
	restored      event = "Restores"
	recovered     event = "RecoverClusters"
	holdRead      event = "entries read under a hold"
	extended      event = "requests with more entries than raft put in"
	noticed       event = "notices of a commit"
	holdLost      event = "lost holds"

	truncated          event = "truncations"
	cutBeforeWipe      event = "power cuts between an install and its wipe"
	cutAfterTruncation event = "power cuts between a truncation and its append"
	cutInVote          event = "power cuts between the two writes of a vote"
	lateSnapshot       event = "snapshots delivered late or again"
	failedAppend       event = "failed appends"
	failedDelete       event = "failed deletes"
	failedRead         event = "failed reads"
	forged             event = "appends as leader in another node's term"
	leftover           event = "uncommitted entries sent from below a snapshot"
	stopped            event = "processes ended by an error"
	// unreadable is an injected failure of the read of a committed entry that raft is about to
	// apply. Raft panics, whatever the store. The node is restarted, and the run is judged as any other.
	unreadable event = "apart: panics over an injected failure to read an entry to apply"
)

// journal is the record of one run: its trace, its counts and its failures.
type journal struct {
	start time.Time
	// live, if set, gets the trace as it happens, with raft's own log.
	live io.Writer

	mu       sync.Mutex
	trace    strings.Builder
	counts   map[event]int
	breaches map[breach]string // the first of each kind
}

func newJournal(live io.Writer) *journal {
	return &journal{start: time.Now(), live: live, counts: map[event]int{}, breaches: map[breach]string{}}
}

// notef adds a line to the trace.
func (j *journal) notef(format string, args ...any) {
	line := fmt.Sprintf("%8.3f  %s\n", time.Since(j.start).Seconds(), fmt.Sprintf(format, args...))
	j.mu.Lock()
	defer j.mu.Unlock()
	j.trace.WriteString(line)
	if j.live != nil {
		_, _ = io.WriteString(j.live, line)
	}
}

// Write adds a logger's line to the trace.
func (j *journal) Write(line []byte) (int, error) {
	j.notef("    %s", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (j *journal) count(e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[e]++
}

func (j *journal) counted(e event) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts[e]
}

// failf records a breach, unless one of its kind came before.
func (j *journal) failf(kind breach, format string, args ...any) {
	detail := fmt.Sprintf(format, args...)
	j.mu.Lock()
	_, repeated := j.breaches[kind]
	if !repeated {
		j.breaches[kind] = detail
	}
	j.mu.Unlock()
	if !repeated {
		j.notef("FAILURE: %s: %s", kind, detail)
	}
}

// failures returns the kinds of breach so far.
func (j *journal) failures() []breach {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.breaches))
}

func (j *journal) outcome() *outcome { return worstOf(j.failures()) }

// String returns the trace, followed by the failures.
func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	text := j.trace.String()
	for _, kind := range slices.Sorted(maps.Keys(j.breaches)) {
		text += fmt.Sprintf("%s: %s\n", kind, j.breaches[kind])
	}
	return text
}
