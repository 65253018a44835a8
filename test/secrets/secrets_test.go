package secrets

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

// operator has one node, the command, and a directory for keys and backups.
type operator struct {
	*testing.T
	command, dir, desk string
	// commands is how many the node is known to have applied.
	commands int
}

func newOperator(t *testing.T) *operator {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("the command cannot be built:", err)
	}
	o := &operator{T: t, dir: t.TempDir(), desk: t.TempDir(), command: filepath.Join(t.TempDir(), "lowtide.exe")}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", o.command, "./cmd/lowtide")
	build.Dir, build.Env = "../..", append(os.Environ(), "GOOS=", "GOARCH=")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	plantInBolt(t, o.dir)
	o.commands = 3 * perLife
	require.Len(t, o.leaks(o.dir), 3, "the search finds the secret in the bolt file and in both snapshots")
	return o
}

func (o *operator) store() string { return filepath.Join(o.dir, "raft.db") }

func (o *operator) file(name string, content []byte) string {
	path := filepath.Join(o.desk, name)
	require.NoError(o, os.WriteFile(path, content, 0o600))
	return path
}

func (o *operator) key(b byte) string { return o.file(fmt.Sprint("key", b), keyOf(b)) }

func (o *operator) peers() string { return o.file("peers", []byte(`[{"id": "n1", "address": "a1"}]`)) }

// leaks returns the files below dir that have the secret.
func (o *operator) leaks(dir string) (names []string) {
	require.NoError(o, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		if bytes.Contains(content, []byte(secret)) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// try runs the command, none of whose output may have the secret.
func (o *operator) try(args ...string) (status int, stdout, stderr string) {
	var out, problems bytes.Buffer
	cmd := exec.CommandContext(o.Context(), o.command, args...)
	cmd.Stdout, cmd.Stderr = &out, &problems
	_ = cmd.Run()
	require.False(o, bytes.Contains(append(out.Bytes(), problems.Bytes()...), []byte(secret)), "lowtide %q leaks", args)
	return cmd.ProcessState.ExitCode(), out.String(), problems.String()
}

func (o *operator) run(args ...string) string {
	o.Helper()
	status, stdout, stderr := o.try(args...)
	require.Zero(o, status, "lowtide %q\n%s%s", args, stdout, stderr)
	return stdout
}

// live runs the node, and kills it after a while or, with none, once it has nothing left to do.
func (o *operator) live(l life, while time.Duration) {
	o.Helper()
	l.Dir = o.dir
	spec, err := json.Marshal(l)
	require.NoError(o, err)
	var log bytes.Buffer
	cmd := emulator.Self(o.T)
	cmd.Env, cmd.Stderr = append(os.Environ(), asNode+"="+string(spec)), &log
	stdout, err := cmd.StdoutPipe()
	require.NoError(o, err)
	_, err = cmd.StdinPipe()
	require.NoError(o, err)
	require.NoError(o, cmd.Start())
	timer := time.AfterFunc(cmp.Or(while, 2*time.Minute), func() { _ = cmd.Process.Kill() })
	defer timer.Stop()
	lines := bufio.NewScanner(stdout)
	settled := lines.Scan()
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	require.NotContains(o, log.String(), secret)
	require.NotContains(o, log.String(), "the node failed")
	require.True(o, settled || while > 0, "the node did not finish:\n%s", &log)
	if settled {
		count, _ := strconv.Atoi(lines.Text())
		require.GreaterOrEqual(o, count, o.commands+perLife, "commands were lost")
		o.commands = count
	}
}

// killOften kills the node at later and later moments. Whatever is then said to be encrypted must be,
// and no backup of a node that has a key may have the secret.
func (o *operator) killOften(l life) {
	percent := time.Duration(160)
	if testing.Short() {
		percent = 450
	}
	for while := 10 * time.Millisecond; while < 2*time.Second; while = while * percent / 100 {
		o.live(l, while)
		var info struct{ Encryption string }
		status, report, _ := o.try("info", o.store(), "--json")
		if status != 0 { // a swap is unfinished
			continue
		}
		require.NoError(o, json.Unmarshal([]byte(report), &info))
		if info.Encryption == "off" {
			continue
		}
		status, _, refusal := o.try("backup", o.store(), "--snapshots", o.dir, "-o", "-")
		if info.Encryption == "complete" {
			require.Empty(o, o.leaks(o.dir))
			require.Zero(o, status, refusal)
		} else if status != 0 {
			require.Contains(o, refusal, "still plain")
		}
	}
}

// damageAndRepair cuts the file of the vote short.
func (o *operator) damageAndRepair() {
	require.NoError(o, os.Truncate(filepath.Join(o.store(), "meta"), 10))
	o.run("repair", o.store(), "--snapshots", o.dir, "--apply", "--accept-data-loss")
}

// goOn takes a node that has key 1 and nothing plain through the rest of a hard life.
func (o *operator) goOn() {
	require.Empty(o, o.leaks(o.dir))
	require.Contains(o, o.run("info", o.store(), "--json"), `"encryption": "complete"`)

	o.killOften(life{Keys: []byte{2, 1}})
	o.live(life{Keys: []byte{2, 1}}, 0)
	o.damageAndRepair()
	o.live(life{Keys: []byte{2}}, 0) // the store that was set aside still shows that it is encrypted
	require.Empty(o, o.leaks(o.dir))
	require.Contains(o, o.run("verify", o.store(), "--key-file", o.key(2)), "2 stable values and ")

	backup := o.file("backup", []byte(o.run("backup", o.store(), "--snapshots", o.dir, "-o", "-")))
	status, _, refusal := o.try("verify", backup, "--key-file", o.key(1))
	require.Equal(o, 1, status)
	require.Contains(o, refusal, "needs the key with fingerprint")
	o.restore(backup, 2)
}

// restore makes a new node from a backup that must be encrypted, and gives it a key of its own.
func (o *operator) restore(backup string, key byte) {
	require.Empty(o, o.leaks(o.desk))
	require.Contains(o, o.run("verify", backup, "--key-file", o.key(key), "--json"), `"encrypted": true`)
	o.dir = o.TempDir()
	o.run("restore", backup, o.dir, "--peers", o.peers())
	require.Empty(o, o.leaks(o.dir))
	o.live(life{Keys: []byte{9, key}}, 30*time.Millisecond)
	o.live(life{Keys: []byte{9, key}}, 0)
	require.Empty(o, o.leaks(o.dir))
}

func TestNoSecretOutlastsAMigrationWithKeys(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.killOften(life{Keys: []byte{1}})
	o.live(life{Keys: []byte{1}}, 0)
	o.goOn()
}

func TestNoSecretOutlastsKeysThatComeLater(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.live(life{}, 0)
	killed := filepath.Join(o.dir, ".lowtide-AAAAAAAA.partial") // as a backup that is killed leaves it
	o.run("backup", o.store(), "--snapshots", o.dir, "-o", killed)
	o.damageAndRepair()
	o.run("recover", o.store(), "--snapshots", o.dir, "--peers", o.peers(), "--apply", "--accept-data-loss",
		"--to-index", strconv.Itoa(perLife*3/2))
	o.commands = perLife
	o.live(life{}, 0)
	moved := o.file("moved", []byte(`[{"id": "n1", "address": "elsewhere"}]`))
	o.run("readdress", o.store(), "--snapshots", o.dir, "--peers", moved, "--apply")
	require.NoError(t, os.WriteFile(o.store()+".lowtide-new", []byte(secret), 0o600)) // as a killed export leaves it
	for range 2 {                                                                     // until the log has passed the end of the bolt file again
		o.live(life{}, 0)
	}

	kept, err := filepath.Glob(filepath.Join(o.dir, "snapshots", "*.before-recover-*"))
	require.NoError(t, err)
	require.NotEmpty(t, kept)
	kept = append(kept, o.store()+".damaged", o.store()+".before-recover")
	l := life{Keys: []byte{1}, Kept: len(kept)}
	o.killOften(l)
	o.live(l, 0)
	info := o.run("info", o.store())
	require.Regexp(t, `Encryption +partial`, info)
	for _, path := range kept {
		require.Contains(t, info, filepath.Base(path)+" (yours to remove")
		require.NoError(t, os.RemoveAll(path))
	}
	o.goOn()
}

func TestABackupJustAfterKeysAreSetHasNoSecret(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.live(life{}, 0)
	backup, had := filepath.Join(o.desk, "backup"), o.commands
	o.live(life{Keys: []byte{1}, Backup: backup}, 0)
	o.commands = had
	o.restore(backup, 1)
}
