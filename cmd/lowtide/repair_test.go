package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

const toFrameHeader = format.RecordHeaderSize + format.FrameHeaderSize // from a batch's first data

func flipEntry(index uint64, before int64) func(node) {
	return func(n node) {
		file, offset := n.find(index)
		n.flip(file, offset-before)
	}
}

func flipActive(offset int64) func(node) {
	return func(n node) { n.flip(n.segmentOf(lastIndex), offset) }
}

func flipEveryImage(name string) func(node) {
	return func(n node) {
		n.flip(n.file(name), 30, format.BlockSize+30, 2*format.BlockSize+30, 3*format.BlockSize+30)
	}
}

func removeSegment(index uint64) func(node) {
	return func(n node) { require.NoError(n.t, os.Remove(n.segmentOf(index))) }
}

func cutAt(index uint64, beyond int64) func(node) {
	return func(n node) {
		file, offset := n.find(index)
		require.NoError(n.t, os.Truncate(file, offset+beyond))
	}
}

func TestDamageVerifyRepairAndStartRaft(t *testing.T) {
	for name, c := range map[string]struct {
		crashed bool
		harm    func(node)
		says    string // part of verify's report
		lossy   bool
		reaches uint64 // the last entry that raft applies afterwards
	}{
		"an entry below the snapshot":        {harm: flipEntry(50, 0), says: "costs entry 50", reaches: lastIndex},
		"the snapshot's own entry":           {harm: flipEntry(100, 0), says: "costs entry 100", reaches: lastIndex},
		"the entry after the snapshot":       {harm: flipEntry(101, 0), says: "costs entry 101", lossy: true, reaches: 100},
		"a later entry":                      {harm: flipEntry(200, 0), says: "costs entry 200", lossy: true, reaches: 199},
		"the last entry":                     {harm: flipEntry(300, 0), says: "costs entry 300", lossy: true, reaches: 299},
		"a sealed frame's header":            {harm: flipEntry(201, toFrameHeader), says: "costs no entry", reaches: lastIndex},
		"a missing segment, covered":         {harm: removeSegment(2), says: "missing\n    costs entries 1-95", reaches: lastIndex},
		"a missing segment, not covered":     {harm: removeSegment(200), says: "missing\n    costs entries 191-285", lossy: true, reaches: 190},
		"a cut segment":                      {harm: cutAt(150, 0), says: "cut short\n    costs entries 150-190", lossy: true, reaches: 149},
		"the active segment is missing":      {harm: removeSegment(300), says: "costs entries 286-300", lossy: true, reaches: 285},
		"the same after a crash":             {crashed: true, harm: removeSegment(300), says: "entries 1-285 in doubt", lossy: true, reaches: 100},
		"the active segment's header":        {crashed: true, harm: flipActive(20), says: "costs no entry", reaches: lastIndex},
		"its checkpoint":                     {harm: flipActive(130), says: "checkpoint does not check out\n    costs no entry", reaches: lastIndex},
		"its checkpoint, after a crash":      {crashed: true, harm: flipActive(130), says: "entries 1-285 in doubt", lossy: true, reaches: 100},
		"its batch, after a crash":           {crashed: true, harm: flipEntry(293, 0), says: "costs entry 293", lossy: true, reaches: 292},
		"its frame's header, after a crash":  {crashed: true, harm: flipEntry(291, toFrameHeader), says: "costs entries 291-295", lossy: true, reaches: 100},
		"it is cut in a frame":               {crashed: true, harm: cutAt(298, 0), says: "cut short", lossy: true, reaches: 100},
		"it is cut after its frames":         {crashed: true, harm: cutAt(300, 5000), says: "cut short\n    costs no entry", reaches: lastIndex},
		"the meta file":                      {harm: flipEveryImage("meta"), says: "costs the term and the vote", lossy: true, reaches: lastIndex},
		"the meta file is gone, and a crash": {crashed: true, harm: func(n node) { require.NoError(n.t, os.Remove(n.file("meta"))) }, says: "missing", lossy: true, reaches: lastIndex},
		"the keys file":                      {harm: flipEveryImage("keys"), says: "costs the holds", lossy: true, reaches: lastIndex},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, c.crashed, nil)
			c.harm(n)
			everything, damaged, snapshots := contents(t, n.dir), contents(t, n.path), contents(t, filepath.Join(n.dir, "snapshots"))

			report := run(t, exitDamage, "verify", n.path).stdout
			assert.Contains(t, report, c.says)
			repair := []string{"repair", n.path, "--snapshots", filepath.Join(n.dir, "snapshots")}
			assert.Contains(t, report, "lowtide repair "+shellWord(repair[1])+" --snapshots "+shellWord(repair[3]))
			assert.Equal(t, c.lossy, run(t, exitDamage, append(repair, "--json", "--accept-data-loss")...).json()["must_rejoin"])
			if repair = append(repair, "--apply"); c.lossy {
				assert.Contains(t, run(t, exitDamage, repair...).stdout, "Nothing was changed")
				repair = append(repair, "--accept-data-loss")
			}
			assertSame(t, everything, n.dir)

			advice := run(t, exitFine, repair...).stdout
			assert.Equal(t, c.lossy, strings.Contains(advice, "must leave and rejoin"))
			assert.Equal(t, c.lossy, strings.Contains(advice, "would elect itself"))
			assertSame(t, damaged, n.path+".damaged")
			assertSame(t, snapshots, filepath.Join(n.dir, "snapshots"))
			run(t, exitFine, "verify", n.path)

			store := n.open()
			term, err := store.GetUint64([]byte("CurrentTerm"))
			require.NoError(t, err)
			if strings.Contains(name, "meta") {
				assert.EqualValues(t, 2, term, "the highest term in the log")
			} else {
				assert.EqualValues(t, nodeTerm, term)
			}
			assert.Equal(t, c.reaches, n.startRaft(store))
		})
	}
}

func TestRepairKeepsAllElseThatTheStoreKnew(t *testing.T) {
	n := newNode(t, false, nil)
	store := n.open()
	keys, err := store.Keys()
	require.NoError(t, err)
	history, err := store.ConfigurationHistory()
	require.NoError(t, err)
	require.Len(t, history, 3)
	require.NoError(t, store.Close())
	flipEntry(50, 0)(n)

	report := run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply", "--json").json()
	assert.Equal(t, object{"first": 51.0, "last": 300.0}, report["keeps"])
	assert.Len(t, report["lost_holds"], 1)

	store = n.open()
	repaired, err := store.Keys()
	require.NoError(t, err)
	assert.Equal(t, keys, repaired)
	assert.Equal(t, []lowtide.Hold{{Name: "backup", Index: 200}, {Name: holdName, Index: 10, Lost: true}}, store.Holds())
	after, err := store.ConfigurationHistory()
	require.NoError(t, err)
	assert.Equal(t, history, after)
	assert.EqualValues(t, 295, store.Inside.Log.CommitIndex())
	next := uint64(51)
	require.NoError(t, store.Walk(0, lastIndex, func(entry *raft.Log, stored time.Time) error {
		assert.Equal(t, entryAt(next).Data, entry.Data)
		assert.True(t, stored.Equal(storedAt(next)), "the age of entry %d", next)
		next++
		return nil
	}))
	assert.EqualValues(t, lastIndex+1, next)
}

func TestALostTruncationBringsNoEntryBack(t *testing.T) {
	n := newNode(t, true, func(store *storetest.Store) { require.NoError(t, store.DeleteRange(240, lastIndex)) })
	file, offset := n.find(lastIndex)
	n.flip(file, offset+int64(len(entryAt(lastIndex).Data))+format.FrameHeaderSize+16)

	assert.Contains(t, run(t, exitDamage, "verify", n.path).stdout, "a deletion does not check out")
	run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply", "--accept-data-loss")
	store := n.open()
	assert.Zero(t, store.Stats().Entries)
	history, err := store.ConfigurationHistory()
	require.NoError(t, err)
	assert.EqualValues(t, 20, history[len(history)-1].Index)
	assert.EqualValues(t, snapshotIndex, n.startRaft(store))
}

func TestRepairReliesOnlyOnASnapshotThatChecksOut(t *testing.T) {
	n := newNode(t, false, nil)
	flipEntry(150, 0)(n)
	newer := n.snapshot(200, 20)
	plan := func() object { return run(t, exitDamage, "repair", n.path, "--snapshots", n.dir, "--json").json() }
	assert.Equal(t, false, plan()["must_rejoin"])

	n.flip(filepath.Join(newer, "state.bin"), 3)
	report := plan()
	assert.Equal(t, true, report["must_rejoin"])
	assert.EqualValues(t, snapshotIndex, report["snapshot"].(object)["index"])
	assert.Contains(t, fmt.Sprint(report["rejected_snapshots"]), "checksum")

	n.flip(filepath.Join(newer, "state.bin"), 3)
	description := filepath.Join(newer, "meta.json")
	text := strings.Replace(contents(t, newer)["meta.json"], `"Index":200`, `"Index":280`, 1)
	require.NoError(t, os.WriteFile(description, []byte(text), 0o600))
	assert.Contains(t, fmt.Sprint(plan()["rejected_snapshots"]), "disagrees")

	for _, wrong := range []string{t.TempDir(), filepath.Join(n.dir, "absent")} {
		run(t, exitError, "repair", n.path, "--snapshots", wrong, "--apply", "--accept-data-loss")
	}
}

func TestRepairDoesNotSetTheSnapshotsAside(t *testing.T) {
	n := newNode(t, false, nil)
	flipEntry(50, 0)(n)
	require.NoError(t, os.Rename(filepath.Join(n.dir, "snapshots"), n.file("snapshots")))
	assert.Contains(t, run(t, exitError, "repair", n.path, "--snapshots", n.path, "--apply").stderr, "inside the store")
}

func TestRepairLeavesASoundStoreAlone(t *testing.T) {
	n := newNode(t, true, nil)
	n.flip(n.file("meta"), 30)
	n.flip(n.file("conf"), 30, 32<<10+30)
	before := contents(t, n.dir)
	assert.Len(t, run(t, exitFine, "verify", n.path, "--json").json()["notes"], 2)
	assert.Contains(t, run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply").stdout, "nothing to repair")
	assertSame(t, before, n.dir)
}
