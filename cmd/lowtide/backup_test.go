package main

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func onlySelf(t *testing.T) string { return fileWith(t, `[{"id": "n1", "address": "n1:7000"}]`) }

func (n node) backUp() string {
	file := filepath.Join(n.t.TempDir(), "backup")
	run(n.t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file)
	return file
}

// vacant is where a node is to be restored.
func vacant(t *testing.T) node {
	dir := filepath.Join(t.TempDir(), "new")
	return node{t: t, dir: dir, path: filepath.Join(dir, "raft.db")}
}

func TestBackUpVerifyRestoreAndStartRaft(t *testing.T) {
	n := newNode(t, true, nil)
	before, file := contents(t, n.dir), n.backUp()
	assertSame(t, before, n.dir)
	assert.Contains(t, run(t, exitFine, "verify", file).stdout, "a snapshot up to index 100 and entries 100-300")

	for _, c := range []struct {
		flags   []string
		reaches uint64
	}{
		{nil, lastIndex},
		{[]string{"--to-index", "1.5e2"}, 150},
		{[]string{"--to-time", storedAt(131).Format(time.DateTime), "--accept-data-loss"}, 135},
	} {
		made := vacant(t)
		restore := append([]string{"restore", file, made.dir, "--peers", onlySelf(t), "--json"}, c.flags...)
		assert.EqualValues(t, c.reaches, run(t, exitFine, restore...).json()["last_index"])
		restored := contents(t, made.dir)
		assert.Contains(t, run(t, exitError, restore...).stderr, "already holds a node")
		assertSame(t, restored, made.dir)
		run(t, exitFine, "verify", made.path, "--snapshots", made.dir)
		assert.Equal(t, c.reaches, made.startRaft(made.open()))
	}

	made := vacant(t)
	assert.Contains(t, run(t, exitError, "restore", file, made.dir, "--peers", onlySelf(t), "--to-index", "99").stderr, "goes back to index 100, of 2020-01-01T00:19:00Z")
	assert.NoDirExists(t, made.dir)
}

func TestABackupGoesThroughAPipe(t *testing.T) {
	n, made := newNode(t, false, nil), vacant(t)
	var report strings.Builder
	backup := process(t, "backup", n.path, "--snapshots", n.dir, "-o", "-", "--json")
	backup.Stderr = &report
	stream, err := backup.Output()
	require.NoError(t, err)
	assert.EqualValues(t, len(stream), result{t: t, stdout: report.String()}.json()["bytes"])

	for _, args := range [][]string{{"verify", "-"}, {"restore", "-", made.dir, "--peers", onlySelf(t)}} {
		cmd := process(t, args...)
		cmd.Stdin = bytes.NewReader(stream)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	assert.EqualValues(t, lastIndex, made.startRaft(made.open()))
}

func TestARestoreWhosePipeStallsCanBeInterruptedOrKilled(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot interrupt a process here")
	}
	file := newNode(t, false, nil).backUp()
	stream, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		made := vacant(t)
		cmd := process(t, "restore", "-", made.dir, "--peers", onlySelf(t))
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = in.Write(stream)
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			found, _ := filepath.Glob(filepath.Join(made.dir, "snapshots", "*"))
			return len(found) > 0
		}, time.Minute, time.Millisecond)
		assert.Contains(t, run(t, exitError, "restore", file, made.dir, "--peers", onlySelf(t)).stderr, "another restore")

		require.NoError(t, cmd.Process.Signal(signal))
		require.Error(t, cmd.Wait())
		if signal == os.Interrupt {
			assert.NoDirExists(t, made.dir)
			continue
		}
		assert.Contains(t, run(t, exitError, "info", made.path).stderr, "unfinished")
		run(t, exitFine, "restore", file, made.dir, "--peers", onlySelf(t))
		assert.EqualValues(t, lastIndex, made.startRaft(made.open()))
	}
}

func TestADamagedBackupIsRefusedWithNothingLeft(t *testing.T) {
	whole, err := os.ReadFile(newNode(t, false, nil).backUp())
	require.NoError(t, err)
	flipped := func(at int) string {
		return string(whole[:at]) + string([]byte{^whole[at]}) + string(whole[at+1:])
	}
	for _, content := range []string{flipped(0), flipped(len(whole) / 2), string(whole[:len(whole)-1]), string(whole) + "\n"} {
		file, made := fileWith(t, content), vacant(t)
		assert.Contains(t, run(t, exitDamage, "verify", file, "--json").json()["problem"], "damaged at offset")
		assert.Contains(t, run(t, exitDamage, "restore", file, made.dir, "--peers", onlySelf(t)).stderr, file)
		assert.NoDirExists(t, made.dir)
	}
	assert.Contains(t, run(t, exitError, "restore", onlySelf(t), t.TempDir(), "--peers", onlySelf(t)).stderr, "not a lowtide backup")
}

func TestABackupReplacesOnlyABackupAndOnlyWithAWholeOne(t *testing.T) {
	n := newNode(t, false, nil)
	file, before := n.backUp(), contents(t, n.dir)
	backup := func(status int, to string) string {
		return run(t, status, "backup", n.path, "--snapshots", n.dir, "-o", to).stderr
	}
	assert.Contains(t, backup(exitError, onlySelf(t)), "not a backup")
	assert.Contains(t, backup(exitError, n.file("new")), "inside the store's directory")
	assert.Contains(t, backup(exitError, n.dir), "is a directory")
	assert.Contains(t, backup(exitError, filepath.Join(n.dir, "absent", "file")), "no file can be made")
	assertSame(t, before, n.dir)

	backup(exitFine, file)
	before = contents(t, filepath.Dir(file))
	flipEntry(200, 0)(n)
	assert.Contains(t, backup(exitDamage, file), "entries 200-200")
	assertSame(t, before, filepath.Dir(file))
}

func TestABackupAndAStoreAreNotMistakenForEachOther(t *testing.T) {
	n := newNode(t, false, nil)
	file, before, renamed := n.backUp(), contents(t, n.dir), filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.CopyFS(renamed, os.DirFS(n.path)))
	for dir, why := range map[string]string{
		n.path: "path of a store", renamed: "path of a store", filepath.Join(t.TempDir(), "raft.db"): "path of a store",
		file: "is a file", filepath.Join(n.dir, "a", "b"): "parent is missing",
	} {
		assert.Contains(t, run(t, exitError, "restore", file, dir, "--peers", onlySelf(t)).stderr, why)
	}
	assertSame(t, before, n.dir)
	assert.Contains(t, run(t, exitError, "export", file).stderr, "It is a backup")
}

func TestEveryReaderSeesInABackupWhatItSeesInTheNode(t *testing.T) {
	n := newNode(t, false, nil)
	file := n.backUp()
	assert.Equal(t, dump(t, exitFine, n.path, "--data", "--from", "100"), dump(t, exitFine, file, "--data"))
	assert.Equal(t, dump(t, exitFine, n.path, "--tail", "3"), dump(t, exitFine, file, "--tail", "3"))
	run(t, exitFine, "diff", n.path, file)
	same := func(field string, ofNode, ofBackup result) {
		require.NotEmpty(t, ofNode.json()[field], field)
		assert.Equal(t, ofNode.json()[field], ofBackup.json()[field], field)
	}
	same("sha256", run(t, exitFine, "hash", n.path, "--from=100", "--json"), run(t, exitFine, "hash", file, "--json"))
	same("peers", run(t, exitFine, "peers", n.path, "--snapshots", n.dir, "--json"), run(t, exitFine, "peers", file, "--json"))
	ofNode, ofBackup := run(t, exitFine, "info", n.path, "--json"), run(t, exitFine, "info", file, "--json")
	for _, field := range []string{"term", "last_index", "last_term", "keys"} {
		same(field, ofNode, ofBackup)
	}
	assert.Len(t, ofBackup.json()["snapshots"], 1)

	stream, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, run(t, exitDamage, "dump", fileWith(t, string(stream[:len(stream)-1]))).stderr, "cut short")
}

func TestVerifyReadsAPipeByItsName(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs /dev/stdin")
	}
	stream, err := os.ReadFile(newNode(t, false, nil).backUp())
	require.NoError(t, err)
	cmd := process(t, "verify", "/dev/stdin")
	cmd.Stdin = bytes.NewReader(stream)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestMistakesInTheFlagsOfARecovery(t *testing.T) {
	for _, line := range []string{
		"backup a -o b", "backup a --snapshots b", "restore a b", "restore a --peers c", "recover a --peers c", "recover a --snapshots b",
		"restore a b --peers c --to-index 0", "restore a b --peers c --to-index 1 --to-time 1h", "restore a b --peers c --to-time soon",
	} {
		run(t, exitUsage, strings.Fields(line)...)
	}
	two := fileWith(t, "[\r\n  \"a:1\",\r\n  \"b:1\"\r\n]")
	assert.Contains(t, run(t, exitError, "restore", "a", "b", "--peers", two).stderr, two+`: line 3, column 3: "b:1" is a second voter`)
}
