package main

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/examples/kv/service"
	"github.com/lowtide/lowtide/internal/testkit/mounts"
)

const (
	statusDamage  = 3
	statusRefused = 22 // curl's, for an error from the server
)

func TestRunbooks(t *testing.T) {
	t.Parallel()
	tools := buildTools(t)
	var all sync.WaitGroup
	defer all.Wait()
	turns := make(chan struct{}, 6)
	for heading, follow := range map[string]func(*outage){
		"A damaged node": damagedNode, "A full disk": fullDisk, "A lost quorum": lostQuorum,
		"A bad write": badWrite, "Restoring a backup": everyNodeLost, "Scheduled backups": scheduledBackups,
		"New addresses": newAddresses,
	} {
		for layoutName := range layouts {
			// The runbooks mostly wait for elections, so more run at once than there are cores.
			all.Go(func() {
				turns <- struct{}{}
				defer func() { <-turns }()
				t.Run(heading+"/"+layoutName, func(t *testing.T) {
					o := newOutage(t, tools, heading, layoutName)
					follow(o)
					o.requireHealthy()
				})
			})
		}
	}
}

func damagedNode(o *outage) {
	o.startThree()
	o.write("covered", 20)
	o.snapshot("n2")
	o.write("later", 20)

	// An entry that the snapshot covers.
	o.requireHealthy()
	o.stop("n2")
	o.damage("n2", o.layout.log+"/*.seg", o.want["covered19"])
	assert.Contains(o.t, o.step("n2", 0, statusDamage), "costs entry")
	assert.Contains(o.t, o.step("n2", 1, statusDamage), "Raft loses nothing")
	o.step("n2", 2, 0)
	o.boot("n2")

	// One that it does not cover.
	o.requireHealthy()
	o.stop("n2")
	o.damage("n2", o.layout.log+"/*.seg", o.want["later10"])
	assert.Contains(o.t, o.step("n2", 1, statusDamage), "LOSES DATA")
	o.step("n2", 3, 0)
	o.boot("n2")
	o.step("n2", 4, 0)

	// The only snapshot.
	o.requireHealthy()
	o.snapshot("n3")
	o.stop("n3")
	o.damage("n3", o.layout.snapshots+"/snapshots/*/state.bin", "covered1")
	assert.Contains(o.t, o.step("n3", 0, statusDamage), "cannot start")
	o.replace("n3")
}

func fullDisk(o *outage) {
	o.homes["n3"] = filepath.Join(mounts.New(o.t, mounts.Tmpfs, 2<<20).Dir, filepath.Base(o.homes["n3"]))
	o.t.Cleanup(func() { o.stop("n3") }) // before the disk is unmounted
	o.startThree()
	round := 0
	overwrite := func(until func(service.Status) bool) {
		for {
			status, err := o.node("n3").Status(o.ctx)
			require.NoError(o.t, err)
			if until(status) {
				return
			}
			round++
			o.set(fmt.Sprint("large", round%8), strings.Repeat(fmt.Sprintf("%08d", round), 3<<10))
		}
	}
	full := func(s service.Status) bool { return s.Store.NoSpace }

	// A hold keeps what raft has given up.
	o.requireHealthy()
	o.stop("n3")
	store, err := lowtide.Open(filepath.Join(o.homes["n3"], "data", o.layout.log), lowtide.Options{Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}})
	require.NoError(o.t, err)
	require.NoError(o.t, store.Hold("changefeed", 2))
	require.NoError(o.t, store.Close())
	o.boot("n3")
	overwrite(func(service.Status) bool { return round == 36 })
	o.requireHealthy()
	o.step("n3", 2, 0)
	overwrite(full)
	assert.Regexp(o.t, `Hold +changefeed at 2, keeps \d+ entries`, o.step("n3", 0, 0))
	o.stop("n3")
	o.step("n3", 1, 0)
	o.boot("n3")

	// The log alone fills the disk, and no snapshot is to be had, before or after a restart.
	o.requireHealthy()
	overwrite(full)
	o.step("n3", 2, statusRefused)
	o.stop("n3")
	o.boot("n3")
	o.step("n3", 2, statusRefused)
	o.stop("n3")
	o.replace("n3")
}

func lostQuorum(o *outage) {
	o.startThree()
	o.write("before", 20)
	o.snapshot("n3")
	o.write("after", 20)
	o.requireHealthy()
	o.lose("n1", "n2")
	o.stop("n3")

	o.step("n3", 0, 0)
	assert.Contains(o.t, o.step("n3", 1, 0), "dry run")
	o.step("n3", 2, 0)
	o.boot("n3")
	o.join("n1", "n2")
	o.outlastsARestart()
}

func badWrite(o *outage) {
	o.boot("n1", "--bootstrap")
	o.boot("n2", "--join", o.leader().URL, "--keep-for-snapshots")
	o.join("n3")
	o.write("before", 20)
	o.snapshot("n2")
	o.write("after", 5)
	good := maps.Clone(o.want)
	o.set("before3", "oops")
	o.set("built-on-it", "too")
	o.snapshot("n2")
	o.stop("n1", "n2", "n3")

	found := regexp.MustCompile(`(?m)^ *(\d+) .*oops`).FindStringSubmatch(o.step("n2", 0, 0))
	require.NotNil(o.t, found)
	o.variables = []string{"BAD=" + found[1]}
	assert.Contains(o.t, o.step("n2", 1, 0), "sets aside")
	o.step("n2", 2, 0)
	o.boot("n2")
	for _, id := range []string{"n1", "n3"} {
		o.step(id, 3, 0)
		o.join(id)
	}
	o.want = good
}

func everyNodeLost(o *outage) {
	o.startThree()
	o.write("before", 20)
	o.snapshot("n1")
	o.write("after", 20)
	o.requireHealthy()
	o.step("n1", 0, 0)
	require.NoError(o.t, os.Rename(filepath.Join(o.homes["n1"], "node.backup"), filepath.Join(o.homes["n2"], "node.backup")))
	o.do(o.leader(), http.MethodPut, "/kv/too-late", "for the backup")
	o.lose("n1", "n2", "n3")

	o.step("n2", 1, 0)
	o.boot("n2")
	o.join("n1", "n3")
	o.outlastsARestart()
}
