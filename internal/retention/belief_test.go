package retention

import (
	"math"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/vfs"
)

func TestWhatAnAppendNeeds(t *testing.T) {
	plain, rafts := belief{}, belief{closesGaps: true}
	putOff := plain.askedIsMonotonic().putOffWipe()
	truncated, wiped := rafts.truncatedThrough(12), rafts.wiped(12)
	log, empty := bounds{10, true}, bounds{}
	for name, c := range map[string]struct {
		belief   belief
		log      bounds
		first    uint64
		snapshot uint64
		want     appendPlan
	}{
		"a plain map keeps a gap":            {plain, log, 15, 0, justAppend},
		"raft's log does not":                {rafts, log, 12, 0, dropBelow},
		"nor one that was asked IsMonotonic": {plain.askedIsMonotonic(), log, 12, 0, dropBelow},
		"an append does not end that":        {rafts.appended(5), log, 12, 0, dropBelow},
		"an empty log has no gap":            {rafts, empty, 12, 0, justAppend},
		"the highest index has no successor": {rafts, bounds{math.MaxUint64, true}, 0, 0, justAppend},
		"an overwrite":                       {rafts, log, 10, 0, justAppend},

		"an overwrite carries out a wipe":  {putOff, log, 10, 0, wipeFirst},
		"but not one that has yet to come": {plain.askedIsMonotonic(), log, 10, 0, justAppend},
		"the log goes on after a wipe":     {putOff, log, 11, 0, justAppend},
		"a gap follows a wipe":             {putOff, log, 12, 0, dropBelow},
		"an append cancels a wipe":         {putOff.appended(10), log, 10, 0, justAppend},
		"a truncation cancels a wipe":      {putOff.truncatedThrough(12), log, 10, 0, justAppend},
		"Supersede cancels a wipe":         {putOff.superseded(), log, 10, 0, justAppend},

		"following on from a truncation":   {truncated, log, 13, 0, refuse},
		"with a snapshot short of it":      {truncated, log, 13, 11, refuse},
		"with a snapshot that covers it":   {truncated, log, 13, 12, dropBelow},
		"after a failed append":            {truncated.failedToAppend(11), log, 13, 0, refuse},
		"after a wipe of what was left":    {truncated.wiped(10), empty, 13, 0, refuse},
		"after an append that succeeded":   {truncated.appended(11), bounds{12, true}, 13, 0, justAppend},
		"replacing what a truncation took": {truncated, log, 11, 0, justAppend},

		"following on from a wipe":            {wiped, empty, 13, 0, justAppend},
		"that a snapshot covers":              {wiped, empty, 13, 12, justAppend},
		"that the snapshot does not cover":    {wiped, empty, 13, 11, refuse},
		"that an overwrite failed to follow":  {wiped.failedToAppend(12), empty, 13, 0, refuse},
		"when the same append failed earlier": {wiped.failedToAppend(13), empty, 13, 0, justAppend},
	} {
		assert.Equal(t, c.want, c.belief.plan(c.first, c.log, c.snapshot), name)
	}
}

func TestWhichAppendsMayPassTheKeeperBy(t *testing.T) {
	hiding := belief{}.hiding(10).hiding(4)
	for name, c := range map[string]struct {
		belief belief
		first  uint64
		want   bool
	}{
		"nothing is pending":        {belief{closesGaps: true}, 5, true},
		"a wipe is expected":        {belief{}.askedIsMonotonic(), 5, false},
		"a wipe is put off":         {belief{}.putOffWipe(), 5, false},
		"after a wipe":              {belief{}.wiped(4), 5, false},
		"after a truncation":        {belief{}.truncatedThrough(9), 5, false},
		"after the next append":     {belief{}.truncatedThrough(9).askedIsMonotonic().appended(4), 5, true},
		"above what is hidden":      {hiding, 10, true},
		"among what is hidden":      {hiding, 9, false},
		"an append hides no less":   {hiding.appended(12), 9, false},
		"nor hides its own entries": {hiding.appended(8), 8, true},
	} {
		assert.Equal(t, c.want, c.belief.atRest(c.first), name)
	}
}

func TestSupersedeDeletesWhatAnotherNodesSnapshotCovers(t *testing.T) {
	const own = 1 // the term of the log's entries
	for name, c := range map[string]struct {
		index, term uint64
		want        [2]uint64
	}{
		"no snapshot":         {0, 0, [2]uint64{1, 20}},
		"the log leads to it": {12, own, [2]uint64{1, 20}},
		"another term":        {12, own + 1, [2]uint64{13, 20}},
		"the last entry":      {20, own + 1, [2]uint64{}},
		"past the log":        {25, own, [2]uint64{}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, Policy{MinEntries: 100})
			require.NoError(t, w.Hold("feed", 5))
			w.ExpectWipe(false)
			require.NoError(t, w.DeleteRange(1, 20))
			require.NoError(t, w.Supersede(c.index, c.term))
			require.Equal(t, c.want, w.log.Bounds())
			require.Equal(t, c.want[0] != 1, w.log.Meta().Holds()[0].Lost)
			require.True(t, w.belief.Load().atRest(21), "the wipe is settled")
		})
	}
}

func TestAWipeWhoseOverwriteFailedCountsAsATruncation(t *testing.T) {
	w := newWorld(t, Policy{})
	require.NoError(t, w.log.Meta().Set(format.TermKey, []byte("1"))) // raft's only since Open
	require.NoError(t, w.DeleteRange(1, 20))
	large, err := logstate.NewBatch([]*raft.Log{{Index: 15, Term: 2, Data: make([]byte, 1<<20)}})
	require.NoError(t, err)
	w.log.Disk.SetCapacity(w.log.Disk.Used())
	require.ErrorIs(t, w.Append(large), vfs.ErrNoSpace)
	w.log.Disk.SetCapacity(1 << 30)
	require.ErrorContains(t, w.Append(journaltest.Batch(21, 2)), "raft has deleted the entry before it")
	require.NoError(t, w.Append(large))
}
