package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func scheduledBackups(o *outage) {
	o.startThree()
	o.write("before", 20)
	o.snapshot("n1")
	o.write("after", 5)
	o.requireHealthy()
	dir, metric := filepath.Join(o.homes["n1"], "backups"), filepath.Join(o.homes["n1"], "metrics", "backup.prom")
	require.NoError(o.t, os.Mkdir(dir, 0o700))
	for day := range 60 {
		require.NoError(o.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("2000%04d.backup", day)), nil, 0o600))
	}
	partial := filepath.Join(dir, ".lowtide-killed.partial")
	require.NoError(o.t, os.WriteFile(partial, nil, 0o600))
	require.NoError(o.t, os.Chtimes(partial, time.Time{}, time.Now().Add(-48*time.Hour)))
	files := func() []string {
		names, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(o.t, err)
		return names
	}

	// A run that fails prunes nothing, and leaves the alert to fire.
	o.damage("n1", o.layout.snapshots+"/snapshots/*/state.bin", "before1")
	o.step("n1", 0, statusDamage)
	assert.Len(o.t, files(), 61)
	assert.NoFileExists(o.t, metric)

	o.snapshot("n1")
	o.step("n1", 0, 0)
	kept := files()
	require.Len(o.t, kept, 48)
	assert.Equal(o.t, "20000013.backup", filepath.Base(kept[0]))
	assert.Regexp(o.t, `^lowtide_backup_time_seconds \d{10}\n$`, o.shell("n1", "cat metrics/backup.prom", 0))

	require.NoError(o.t, os.Rename(kept[47], filepath.Join(o.homes["n1"], "node.backup")))
	o.lose(nodeIDs...)
	o.shell("n1", stepsOf(o.t, "Restoring a backup")[1], 0)
	o.boot("n1")
	o.join("n2", "n3")
}
