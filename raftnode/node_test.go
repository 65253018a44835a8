package raftnode_test

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/lowtide/lowtide/internal/testkit/nodetest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/raftnode"
)

func TestANodeComesBackWithItsSnapshotAndItsLog(t *testing.T) {
	run := func(t *testing.T, dir string, env storetest.Env) {
		node, _ := startAlone(t, dir, nodetest.World(newTransport(), env), raftnode.Options{})
		apply(t, node.Raft, "one", "two")
		must(t, node.Snapshot().Error())
		apply(t, node.Raft, "three")
		must(t, node.Close())

		_, fsm := startAlone(t, dir, nodetest.World(newTransport(), env), raftnode.Options{})
		wantItems(t, fsm, "one", "two", "three")
	}
	t.Run("in a directory that it makes", func(t *testing.T) {
		run(t, filepath.Join(t.TempDir(), "not", "yet"), storetest.Env{})
	})
	t.Run("on a simulated disk", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { run(t, ".", storetest.Env{FS: simdisk.New()}) })
	})
}
