package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryReaderTakesEveryKindOfSource(t *testing.T) {
	healthy := newNode(t, false, nil)
	within := []string{"--from", "200", "--to", "300"}
	digest := run(t, exitFine, append([]string{"hash", healthy.path}, within...)...).stdout[:64]
	for kind, c := range map[string]struct {
		make func(node) string
		// whole is the status of a reader of all of it, and export that of an export's dry run.
		whole, export int
		says          string
	}{
		"a stopped store": {make: func(n node) string { return n.path }, says: "can become"},
		"a running store": {make: func(n node) string { n.open(); return n.path }, export: exitError, says: "stop the node"},
		"a damaged store": {
			make:  func(n node) string { flipEntry(150, 0)(n); return n.path },
			whole: exitDamage, export: exitDamage, says: "entries 150-150",
		},
		"a bolt file": {make: func(n node) string { run(n.t, exitFine, "export", n.path); return n.path }, says: "already"},
		"a backup":    {make: node.backUp, export: exitError, says: "restore it first"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, false, nil)
			source := c.make(n)
			var snapshots []string
			if source == n.path {
				snapshots = []string{"--snapshots", n.dir}
			}
			read := func(status int, command string, flags ...string) result {
				return run(t, status, slices.Concat([]string{command, source}, flags)...)
			}
			info := read(exitFine, "info", append(snapshots, "--json")...).json()
			assert.Equal(t, []any{float64(nodeTerm), float64(lastIndex)}, []any{info["term"], info["last_index"]})
			assert.Contains(t, read(c.whole, "dump", "--data").stdout, "<299>")
			assert.NotEmpty(t, read(c.whole, "verify", snapshots...).stdout)
			assert.Contains(t, read(c.whole, "peers", snapshots...).stdout, "n3:7000")
			read(c.whole, "diff", healthy.path)
			assert.Contains(t, read(exitFine, "hash", within...).stdout, digest)
			exported := read(c.export, "export", "--dry-run")
			assert.Contains(t, exported.stdout+exported.stderr, c.says)

			state := filepath.Join(t.TempDir(), "state")
			assert.Contains(t, read(exitFine, "extract", append(snapshots, "-o", state)...).stdout, "up to index 100")
			extracted, err := os.ReadFile(state)
			require.NoError(t, err)
			assert.Equal(t, binary.BigEndian.AppendUint64(nil, snapshotIndex), extracted)
			piped, err := process(t, slices.Concat([]string{"extract", source, "-o", "-"}, snapshots)...).Output()
			require.NoError(t, err)
			assert.Equal(t, extracted, piped)
		})
	}
}

func TestInfoAndStatsGiveTheSameLiveBytes(t *testing.T) {
	n := compacted(t)
	live := n.open().Stats().LiveBytes
	require.Positive(t, live)
	assert.EqualValues(t, live, run(t, exitFine, "info", n.path, "--json").json()["live_bytes"])
}
