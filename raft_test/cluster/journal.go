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

// breach is a kind of failure.
type breach string

const (
	diverged    breach = "state machines differ"
	lostWrite   breach = "an acknowledged write is lost"
	brokenHold  breach = "a hold is not honoured"
	unflushed   breach = "a node vouched for an entry that its disk did not have"
	deluded     breach = "VerifyLeader confirms a node that has been cut off"
	misread     breach = "Committed yields something else than the committed log"
	remedied    breach = "a cluster with the wrapper on every node met a fault of raft's"
	nodeFailed  breach = "a node failed"
	unexplained breach = "no convergence, and no explanation"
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
	holdLost      event = "lost holds"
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
