package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

// asCommand makes the test binary the lowtide command, so that each test runs it as a
// process without building it again.
const asCommand = "LOWTIDE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

type result struct {
	t              *testing.T
	stdout, stderr string
}

func process(t *testing.T, args ...string) *exec.Cmd {
	cmd := emulator.Self(t, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0", "GOCOVERDIR="+t.TempDir())
	return cmd
}

// run runs the command, and checks its exit status and that a terminal could show
// all that it wrote.
func run(t *testing.T, status int, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := process(t, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(t, err)
	}
	r := result{t, stdout.String(), stderr.String()}
	all := r.stdout + r.stderr
	require.Equal(t, status, cmd.ProcessState.ExitCode(), "lowtide %q\n%s", args, all)
	raw := strings.ContainsFunc(all, func(c rune) bool { return c != '\n' && c != '\t' && !unicode.IsPrint(c) })
	require.True(t, utf8.ValidString(all) && !raw, "raw bytes in %q", all)
	return r
}

// object is decoded JSON. Tests name its fields themselves, as a script would.
type object = map[string]any

func (r result) json() (o object) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.stdout), &o), r.stdout)
	return o
}

// contents returns every name below dir, with each file's bytes.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(filepath.Join(dir, name))
		}
		files[name] = string(data)
		return err
	}))
	return files
}

// assertSame does not print the files, which are large.
func assertSame(t *testing.T, want map[string]string, dir string) {
	t.Helper()
	assert.True(t, assert.ObjectsAreEqual(want, contents(t, dir)), "%s is not as it was", dir)
}

func TestACommandThatNeedsSnapshotsPointsToThoseBesideTheStore(t *testing.T) {
	dir := t.TempDir()
	path, snapshots := filepath.Join(dir, "raft.db"), filepath.Join(dir, "snapshots")
	assert.NotContains(t, run(t, exitUsage, "peers", path).stderr, snapshots)
	require.NoError(t, os.Mkdir(snapshots, 0o700))
	assert.Contains(t, run(t, exitUsage, "peers", path).stderr, "--snapshots "+shellWord(snapshots))
}

func TestMistakesInTheCommandLineExitWith2(t *testing.T) {
	for _, line := range []string{
		"", "nonsense", "info", "info a b", "info a --nonsense", "release a", "repair a", "peers a",
		"dump a --from x", "dump a --from 9 --to 3", "bench a --commits 0",
		"dump a --type vote", "dump a --type=", "dump a --since soon", "dump a --since 1h --until 2h", "dump a --tail -1", "diff a", "hash a --from 9 --to 3",
	} {
		r := run(t, exitUsage, strings.Fields(line)...)
		assert.Contains(t, r.stderr, "--help")
		assert.Empty(t, r.stdout)
	}
	assert.Contains(t, run(t, exitFine, "repair", "--help").stdout, "--accept-data-loss")
}

func TestNoCommandMakesAStoreAtAMistypedPath(t *testing.T) {
	dir := t.TempDir()
	snapshots := filepath.Join(dir, "snapshots")
	require.NoError(t, os.Mkdir(snapshots, 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "empty-dir"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "empty-file"), nil, 0o600))
	before := contents(t, dir)

	for _, name := range []string{"absent\x1b[2J", "empty-dir", "empty-file"} {
		for _, args := range [][]string{
			{"info"}, {"dump"}, {"hash"}, {"diff", dir}, {"verify"}, {"migrate"}, {"export"}, {"release", "feed"},
			{"peers", "--snapshots", snapshots}, {"repair", "--snapshots", snapshots, "--apply", "--accept-data-loss"},
		} {
			r := run(t, exitError, append([]string{args[0], filepath.Join(dir, name)}, args[1:]...)...)
			assert.Contains(t, r.stderr, name[:6])
		}
	}
	run(t, exitError, "bench", filepath.Join(dir, "absent"))
	assertSame(t, before, dir)
}

func TestADirectoryWithAFileNamedLikeAStoresIsNotRepaired(t *testing.T) {
	for _, file := range []string{"meta", "keys", "conf"} {
		dir := t.TempDir()
		snapshots, path := filepath.Join(dir, "snapshots"), filepath.Join(dir, "etc")
		require.NoError(t, errors.Join(os.Mkdir(snapshots, 0o700), os.Mkdir(path, 0o700)))
		require.NoError(t, os.WriteFile(filepath.Join(path, file), []byte("another program's"), 0o600))
		before := contents(t, dir)
		for _, args := range [][]string{{"info"}, {"verify"}, {"repair", "--snapshots", snapshots, "--apply", "--accept-data-loss"}} {
			assert.Contains(t, run(t, exitError, append(args, path)...).stderr, "not a lowtide store")
		}
		assertSame(t, before, dir)
	}
}

func TestBenchMeasuresAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	results := run(t, exitFine, "bench", dir, "--commits", "0.3e1", "--json").json()["results"].([]any)
	require.Len(t, results, 4)
	for _, r := range results {
		assert.EqualValues(t, 3, r.(object)["commits"])
		assert.Contains(t, r.(object)["floor"], "median_ns")
		assert.Contains(t, r.(object)["lowtide"], "p99_ns")
	}
	assert.Contains(t, run(t, exitFine, "bench", dir, "--commits", "1").stdout, "64 x 4.0 KiB")
	assertSame(t, map[string]string{".": ""}, dir)
}

func TestTheBarIsDrawnOnlyOnATerminalAndThenWiped(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer file.Close()
	assert.Nil(t, newBar(file).terminal)

	var screen strings.Builder
	b := bar{terminal: &screen}
	b.stage("copying")(1, 2)
	line := screen.String()
	assert.Regexp(t, `^\rcopying +50% \[=+>\.+\] *$`, line)
	b.clear()
	assert.Equal(t, line+"\r"+strings.Repeat(" ", len(line)-1)+"\r", screen.String())
}
