package main

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func TestReleaseDropsOneHoldAndNoEntry(t *testing.T) {
	n := newNode(t, false, func(store *storetest.Store) { require.NoError(t, store.DeleteRange(1, 59)) })
	assert.Contains(t, run(t, exitError, "release", n.path, "nobody").stderr, "no hold named nobody")
	assert.Contains(t, run(t, exitFine, "release", n.path, strconv.Quote(holdName)).stdout, "at 10")
	assert.Subset(t, run(t, exitFine, "info", n.path, "--json").json(),
		object{"first_index": 10.0, "holds": []any{object{"name": "backup", "index": 200.0, "lost": false}}})

	assert.Contains(t, run(t, exitFine, "release", n.path, "backup", "--json").json(), "released")
	assert.Empty(t, n.open().Holds())
}

func TestExportAndMigrateLeadBackToTheSameNode(t *testing.T) {
	n := newNode(t, false, nil)
	assert.Equal(t, true, run(t, exitFine, "migrate", n.path, "--json").json()["already_done"])

	for _, command := range []string{"export", "migrate"} {
		before := contents(t, n.dir)
		assert.Contains(t, run(t, exitFine, command, n.path, "--dry-run").stdout, "300 entries (1-300) and 4 stable keys")
		assertSame(t, before, n.dir)

		r := run(t, exitFine, command, n.path, "--json")
		assert.EqualValues(t, lastIndex, r.json()["entries"])
		_, err := os.Stat(r.json()["kept"].(string))
		require.NoError(t, err)
		if command == "export" {
			assert.Contains(t, r.stderr, "has no holds")
			assert.Contains(t, run(t, exitFine, "verify", n.path).stdout, "has no damage: 300 entries")
			assert.Contains(t, run(t, exitFine, "export", n.path).stdout, "already a raft-boltdb file")
		}
	}
	assert.EqualValues(t, lastIndex, n.startRaft(n.open()))
}

func TestExportRefusesADamagedStore(t *testing.T) {
	n := newNode(t, false, nil)
	flipEntry(50, 0)(n)
	before := contents(t, n.dir)
	message := run(t, exitDamage, "export", n.path).stderr
	assert.Contains(t, message, "lowtide verify")
	assert.NotContains(t, message, "migrate")
	assertSame(t, before, n.dir)
}
