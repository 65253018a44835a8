package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// twoStores returns a stopped node whose log has no term, and its stable store.
func twoStores(t *testing.T, term uint64) (n node, stable string) {
	n = node{t: t, dir: t.TempDir()}
	n.path, stable = filepath.Join(n.dir, "logs.dat"), filepath.Join(n.dir, "stable.dat")
	n.snapshot(snapshotIndex, 20)
	var entries []*raft.Log
	for index := uint64(1); index <= lastIndex; index++ {
		entries = append(entries, entryAt(index))
	}
	logs, err := lowtide.Open(n.path, lowtide.Options{})
	require.NoError(t, err)
	keys, err := lowtide.Open(stable, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, errors.Join(logs.StoreLogs(entries), keys.SetUint64([]byte("CurrentTerm"), term),
		keys.Set([]byte("app"), []byte("value")), logs.Close(), keys.Close()))
	return n, stable
}

func TestACommandThatFindsNoTermNamesStable(t *testing.T) {
	n, _ := twoStores(t, nodeTerm)
	_, behind := twoStores(t, 1)
	before, file := contents(t, n.dir), filepath.Join(t.TempDir(), "backup")
	for _, args := range [][]string{{"verify"}, {"repair", "--apply"}, {"backup", "-o", file}, {"recover", "--apply", "--peers", onlySelf(t)}} {
		args = append(args, n.path, "--snapshots", n.dir)
		assert.Contains(t, run(t, exitError, args...).stderr, "name it with --stable")
		r := run(t, exitDamage, append(args, "--stable", behind)...)
		assert.Contains(t, r.stdout+r.stderr, "it has been in term 2, but the store is at term 1")
	}
	assertSame(t, before, n.dir)
	assert.NoFileExists(t, file)
}

func TestAStableStoreInABoltFileStaysOne(t *testing.T) {
	n, stable := twoStores(t, nodeTerm)
	run(t, exitFine, "export", stable)
	requireTerm := func(dir string, term int) {
		files := []string{filepath.Join(dir, "logs.dat"), "--stable", filepath.Join(dir, "stable.dat"), "--snapshots", dir}
		require.FileExists(t, files[2])
		run(t, exitFine, append([]string{"verify"}, files...)...)
		info := run(t, exitFine, append([]string{"info", "--json"}, files...)...).json()
		assert.EqualValues(t, term, info["term"])
		assert.Len(t, info["keys"], 1)
	}
	requireTerm(n.dir, nodeTerm)

	file, made := filepath.Join(t.TempDir(), "backup"), vacant(t)
	run(t, exitFine, "backup", n.path, "--stable", stable, "--snapshots", n.dir, "-o", file)
	assert.Len(t, run(t, exitFine, "info", file, "--json").json()["keys"], 1)
	assert.Contains(t, run(t, exitError, "info", file, "--stable", stable).stderr, "leave --stable out")
	run(t, exitFine, "restore", file, made.dir, "--peers", onlySelf(t))
	requireTerm(made.dir, 1_000_000+nodeTerm)

	args := []string{"recover", n.path, "--stable", stable, "--snapshots", n.dir, "--peers", onlySelf(t), "--json"}
	assert.Contains(t, run(t, exitFine, args...).json()["next"], "--stable")
	assert.Contains(t, run(t, exitFine, append(args, "--apply")...).json()["kept_stable"], "stable.dat.before-recover")
	requireTerm(n.dir, 1_000_000+nodeTerm)
}

func TestTheReportNeverSpoilsABackupOnStandardOutput(t *testing.T) {
	n := newNode(t, false, nil)
	n.flip(filepath.Join(n.snapshot(200, 20), "state.bin"), 0) // so that there is a warning too
	outputs := []string{"-"}
	if runtime.GOOS != "windows" {
		outputs = append(outputs, "/dev/stdout")
	}
	for _, output := range outputs {
		args := []string{"backup", n.path, "--snapshots", n.dir, "-o", output}
		piped, err := process(t, args...).CombinedOutput()
		require.NoError(t, err)
		run(t, exitFine, "verify", fileWith(t, string(piped)))

		file, err := os.Create(filepath.Join(t.TempDir(), "backup"))
		require.NoError(t, err)
		cmd := process(t, args...)
		cmd.Stdout, cmd.Stderr = file, file
		require.NoError(t, errors.Join(cmd.Run(), file.Close()))
		run(t, exitFine, "verify", file.Name())
	}
}

func TestACompressedBackupAndAnEmptyFileAreCalledWhatTheyAre(t *testing.T) {
	var packed bytes.Buffer
	require.NoError(t, gzip.NewWriter(&packed).Close())
	for content, what := range map[string]string{packed.String(): `"gzip -dc"`, "": "it is empty"} {
		file := fileWith(t, content)
		assert.Contains(t, run(t, exitError, "verify", file).stderr, what)
		assert.Contains(t, run(t, exitError, "restore", file, vacant(t).dir, "--peers", onlySelf(t)).stderr, what)
	}
}

func TestTwoStoresBecomeOneWithTheirHolds(t *testing.T) {
	n, stable := twoStores(t, nodeTerm)
	logs, err := lowtide.Open(n.path, lowtide.Options{Retention: lowtide.Retention{Snapshots: n.snapshots()}})
	require.NoError(t, err)
	require.NoError(t, errors.Join(logs.Hold("feed", 50), logs.Close()))
	assert.Contains(t, run(t, exitFine, "migrate", n.path, "--stable", stable).stdout, "rename it to raft.db")
	assert.Len(t, run(t, exitFine, "info", n.path, "--json").json()["holds"], 1)
	run(t, exitFine, "verify", n.path, "--snapshots", n.dir)
	assert.EqualValues(t, lastIndex, n.startRaft(n.open()))
}

func TestAStableStoreIsNotTakenForTheLog(t *testing.T) {
	n, stable := twoStores(t, nodeTerm)
	before := contents(t, n.dir)
	for _, args := range [][]string{{"backup", "-o", "-"}, {"recover", "--apply", "--peers", onlySelf(t)}} {
		args = append(args, stable, "--snapshots", n.dir)
		assert.Contains(t, run(t, exitError, args...).stderr, "give that as the log")
		assert.Contains(t, run(t, exitError, append(args, "--stable", n.path)...).stderr, "give that as the log")
	}
	assertSame(t, before, n.dir)
}
