package main

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVerifyNamesOtherFiles(t *testing.T) {
	n := newNode(t, true, nil)
	require.NoError(t, os.Mkdir(n.file("lost+found"), 0o700))
	require.NoError(t, os.WriteFile(n.file("keys.tmp"), nil, 0o600))
	assert.Equal(t, []any{}, run(t, exitFine, "verify", n.path, "--json").json()["strangers"])
	assert.NotContains(t, run(t, exitFine, "verify", n.path).stdout, "did not make")

	const segment = "00000000000000000001-0000000000000000.wal"
	odd, shown := "notes\x1b[2J\n.txt", `notes\x1b[2J\n.txt`
	if runtime.GOOS == "windows" { // which refuses those characters in a name
		odd, shown = "notes\u009b2J.txt", `notes\u009b2J.txt`
	}
	require.NoError(t, os.WriteFile(n.file(odd), nil, 0o600))
	text := run(t, exitFine, "verify", n.path).stdout
	assert.Contains(t, text, shown)
	assert.NotContains(t, text, "raft-wal")

	require.NoError(t, os.WriteFile(n.file("wal-meta.db"), nil, 0o600))
	require.NoError(t, os.WriteFile(n.file(segment), nil, 0o600))
	assert.Contains(t, run(t, exitFine, "verify", n.path).stdout, "took this directory for raft-wal's")
	assert.Equal(t, []any{segment, odd, "wal-meta.db"}, run(t, exitFine, "verify", n.path, "--json").json()["strangers"])
}
