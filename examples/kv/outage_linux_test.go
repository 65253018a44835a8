package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/examples/kv/demo"
	"github.com/lowtide/lowtide/examples/kv/service"
)

// buildTools returns a directory with the lowtide command in it.
func buildTools(t *testing.T) string {
	if testing.Short() {
		t.Skip("the runbooks take many processes")
	}
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the runbooks need curl")
	}
	dir := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "../../cmd/lowtide").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

// stepsOf returns the shell blocks under a heading of the set-up page or the operations page.
func stepsOf(t *testing.T, heading string) (steps []string) {
	operations, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	setup, err := os.ReadFile("../../docs/setup.md")
	require.NoError(t, err)
	_, section, found := strings.Cut(string(operations)+string(setup), "\n## "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		steps = append(steps, block[1])
	}
	return steps
}

// outage is a cluster of three and an operator with one runbook. Each node has a home
// directory, with "data" in it, and an address that it keeps.
type outage struct {
	*cluster
	tools            string
	layoutName       string
	layout           layout
	homes, addresses map[string]string
	urls             map[string]string // as of each node's last start
	variables        []string          // beyond those that every step has

	steps []string
	taken map[int]bool
	want  map[string]string // the data that the cluster must have
}

var nodeIDs = []string{"n1", "n2", "n3"}

func newOutage(t *testing.T, tools, heading, layoutName string) *outage {
	root := t.TempDir()
	o := &outage{
		cluster: newCluster(t, "--trailing-logs=5", steadyLeader), tools: tools, steps: stepsOf(t, heading), taken: map[int]bool{},
		layoutName: layoutName, layout: layouts[layoutName],
		homes: map[string]string{}, addresses: map[string]string{}, urls: map[string]string{}, want: map[string]string{},
	}
	for i, id := range nodeIDs {
		// No connection takes its own port from these loopback addresses, so a port stays free.
		o.homes[id], o.addresses[id] = filepath.Join(root, "lowtide-demo-"+id), fmt.Sprintf("127.0.0.%d:0", i+2)
	}
	t.Cleanup(func() {
		assert.True(t, t.Failed() || t.Skipped() || len(o.taken) == len(o.steps), "the page has steps that were not taken")
	})
	return o
}

func (o *outage) boot(id string, flags ...string) {
	o.t.Helper()
	require.NoError(o.t, os.MkdirAll(o.homes[id], 0o700))
	require.NoError(o.t, os.WriteFile(filepath.Join(o.homes[id], layoutFile), []byte(o.layoutName), 0o600))
	n := o.start(id, append(flags, "--dir", filepath.Join(o.homes[id], "data"), "--raft", o.addresses[id])...)
	o.addresses[id], o.urls[id] = n.RaftAddr, n.URL
}

func (o *outage) join(ids ...string) {
	o.t.Helper()
	for _, id := range ids {
		o.boot(id, "--join", o.leader().URL)
	}
}

func (o *outage) startThree() {
	o.boot("n1", "--bootstrap")
	o.join("n2", "n3")
}

// node returns nil for one that is not running.
func (o *outage) node(id string) *demo.Node {
	for _, n := range o.Nodes() {
		if n.ID == id {
			return n
		}
	}
	return nil
}

func (o *outage) stop(ids ...string) {
	for _, id := range ids {
		if n := o.node(id); n != nil {
			_ = o.Stop(n, os.Interrupt) // one with a full disk may have an error to report
		}
	}
}

func (o *outage) lose(ids ...string) {
	for _, id := range ids {
		o.Kill(o.node(id))
		require.NoError(o.t, os.RemoveAll(filepath.Join(o.homes[id], "data")))
	}
}

func (o *outage) set(key, value string) {
	o.put(key, value)
	o.want[key] = value
}

func (o *outage) write(prefix string, n int) {
	for i := range n {
		o.set(fmt.Sprint(prefix, i), fmt.Sprintf("<the value of %s%d>", prefix, i))
	}
}

// snapshot has a node take one of all that has been written.
func (o *outage) snapshot(id string) {
	require.NoError(o.t, o.Verify(o.ctx, o.want))
	o.do(o.node(id), http.MethodPost, "/snapshot", "")
}

// damage changes text wherever a node's files have it.
func (o *outage) damage(id, pattern, text string) {
	files, err := filepath.Glob(filepath.Join(o.homes[id], "data", pattern))
	require.NoError(o.t, err)
	found := false
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(o.t, err)
		found = found || bytes.Contains(content, []byte(text))
		require.NoError(o.t, os.WriteFile(file, bytes.ReplaceAll(content, []byte(text), []byte(strings.ToUpper(text))), 0o600))
	}
	require.True(o.t, found, "no file has %q", text)
}

// step runs the nth block of the runbook on a node, and returns what it printed.
func (o *outage) step(id string, n, status int) string {
	o.t.Helper()
	o.taken[n] = true
	return o.shell(id, o.steps[n], status)
}

func (o *outage) shell(id, script string, status int) string {
	o.t.Helper()
	script = o.layout.adapt(script)
	cmd := exec.CommandContext(o.ctx, "sh", "-euc", script)
	cmd.Dir = o.homes[id]
	cmd.Env = append(slices.Clip(o.variables), "PATH="+o.tools+":"+os.Getenv("PATH"), "ID="+id, "ADDRESS="+o.addresses[id], "NODE="+o.urls[id])
	if strings.Contains(script, "$LEADER") {
		o.set("settled", "yes")
		cmd.Env = append(cmd.Env, "LEADER="+o.leader().URL)
	}
	output, err := cmd.CombinedOutput()
	require.NotNil(o.t, cmd.ProcessState, err)
	o.t.Logf("%s:\n%s%s", id, script, output)
	require.Equal(o.t, status, cmd.ProcessState.ExitCode())
	return string(output)
}

// replace follows the runbook that the others refer to.
func (o *outage) replace(id string) {
	for _, script := range stepsOf(o.t, "Replacing a node") {
		o.shell(id, script, 0)
	}
	o.join(id)
}

// outlastsARestart is where a new cluster whose terms have gone backwards would fail.
func (o *outage) outlastsARestart() {
	o.write("new", 10)
	for _, id := range nodeIDs {
		o.snapshot(id)
	}
	o.stop(nodeIDs...)
	for _, id := range nodeIDs {
		o.shell(id, "lowtide verify data/raft.db --snapshots data", 0)
		o.boot(id)
	}
}

// requireHealthy requires three members that each have the wanted data and no other.
func (o *outage) requireHealthy() {
	o.t.Helper()
	require.Len(o.t, o.Nodes(), len(nodeIDs))
	require.NoError(o.t, o.Verify(o.ctx, o.want))
	for _, n := range o.Nodes() {
		o.await(n, func(s service.Status) bool { return len(s.Members) == len(nodeIDs) })
		var stored map[string][]byte
		require.NoError(o.t, json.Unmarshal([]byte(o.do(n, http.MethodGet, "/kv?read=stale", "")), &stored))
		maps.DeleteFunc(stored, func(key string, _ []byte) bool { return strings.HasPrefix(key, "last-") }) // Verify's own
		require.Equal(o.t, slices.Sorted(maps.Keys(o.want)), slices.Sorted(maps.Keys(stored)), n.ID)
	}
}
