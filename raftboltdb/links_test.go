package raftboltdb_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

func TestAProgramLinksOnlyWhatItImports(t *testing.T) {
	emulator.Wine.Skip(t, "has no go command")
	dependencies := func(pkg string) string {
		out, err := exec.Command("go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		return string(out)
	}
	store, dropIn := dependencies(".."), dependencies(".")
	require.Contains(t, store, "github.com/hashicorp/raft\n")
	require.NotContains(t, store, "bbolt")
	require.NotContains(t, store, "boltdb")
	require.NotContains(t, store, "cobra")

	require.Contains(t, dropIn, "go.etcd.io/bbolt\n")
	require.NotContains(t, dropIn, "github.com/boltdb/bolt")
	require.NotContains(t, dropIn, "cobra")
}
