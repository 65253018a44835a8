package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// dumped is a line of dump --json.
type dumped struct {
	Index      uint64              `json:"index"`
	Term       uint64              `json:"term"`
	Type       string              `json:"type"`
	StoredAt   string              `json:"stored_at,omitempty"`
	AppendedAt string              `json:"appended_at,omitempty"`
	Bytes      int                 `json:"bytes"`
	Doubtful   bool                `json:"doubtful,omitempty"`
	Servers    []map[string]string `json:"servers,omitzero"`
	Data       []byte              `json:"data,omitzero"`
	Extensions []byte              `json:"extensions,omitzero"`
}

func indexesOf(list []dumped) (indexes []uint64) {
	for _, d := range list {
		indexes = append(indexes, d.Index)
	}
	return indexes
}

func TestDumpSelectsByIndexTimeAndType(t *testing.T) {
	n := newNode(t, false, func(store *storetest.Store) { require.NoError(t, store.DeleteRange(100, 199)) })
	for flags, want := range map[string][]uint64{
		"--from 010 --to 011":                   {10, 11},
		"--from 3e2":                            {300},
		"--tail 2":                              {299, 300},
		"--tail 0":                              nil,
		"--tail 3 --to 200":                     {98, 99, 200},
		"--tail 1e9 --to 2":                     {1, 2},
		"--tail 2 --from 400":                   nil,
		"--type configuration":                  {1, 20, 250},
		"--type LogConfiguration,noop --tail 2": {20, 250},
		"--type barrier --tail 1":               nil,
		"--since 2020-01-01T00:03 --until 2020-01-01T00:03":      {16, 17, 18, 19, 20},
		"--until 2020-01-01T01:03+01:00 --tail 1 --type command": {19},
		"--since 7d":            nil,
		"--until 7d --from 300": {300},
	} {
		assert.Equal(t, want, indexesOf(dump(t, exitFine, append(strings.Fields(flags), n.path)...)), flags)
	}
}

// live is a store that a test writes to while dump reads it.
type live struct {
	*lowtide.Store
	t    *testing.T
	path string
}

func newLive(t *testing.T) live {
	path := filepath.Join(t.TempDir(), "raft.db")
	store, err := lowtide.Open(path, lowtide.Options{SegmentSize: 64 << 10, Sync: lowtide.SyncNever})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return live{store, t, path}
}

func (l live) add(first, last, term uint64, size int) {
	var batch []*raft.Log
	for index := first; index <= last; index++ {
		batch = append(batch, &raft.Log{Index: index, Term: term, Data: make([]byte, size)})
	}
	require.NoError(l.t, l.StoreLogs(batch))
}

// running is a dump --json whose two outputs are read line by line.
type running struct {
	*exec.Cmd
	t     *testing.T
	lines *bufio.Reader
}

func (l live) dump(flags ...string) running {
	cmd := process(l.t, append([]string{"dump", "--json", l.path}, flags...)...)
	output, err := cmd.StdoutPipe()
	require.NoError(l.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(l.t, cmd.Start())
	return running{cmd, l.t, bufio.NewReader(output)}
}

// next returns an entry as "index/term", a warning as it is, or "" at the end.
func (r running) next() string {
	line, err := r.lines.ReadString('\n')
	if err == io.EOF {
		return line
	}
	require.NoError(r.t, err)
	var d dumped
	if json.Unmarshal([]byte(line), &d) != nil {
		return line
	}
	return fmt.Sprintf("%d/%d", d.Index, d.Term)
}

func (r running) expect(lines ...string) {
	r.t.Helper()
	for _, want := range lines {
		require.Contains(r.t, r.next(), want)
	}
}

func (r running) expectEnd() {
	r.t.Helper()
	require.Empty(r.t, r.next())
	require.NoError(r.t, r.Wait())
}

func TestFollowSaysWhatTheNodeReplacesAndDeletes(t *testing.T) {
	t.Parallel()
	l := newLive(t)
	l.add(1, 3, 1, 10)
	r := l.dump("--follow", "--tail", "2", "--to", "101")
	r.expect("2/1", "3/1")
	l.add(4, 5, 2, 10)
	r.expect("4/2", "5/2")

	l.add(3, 6, 3, 10) // a new leader's, in one step
	r.expect("dropped the entries from 3 on", "3/3", "4/3", "5/3", "6/3")
	require.NoError(t, l.DeleteRange(6, 6))
	r.expect("dropped the entries from 6 on")
	l.add(6, 6, 4, 10)
	r.expect("6/4")

	require.NoError(t, l.DeleteRange(1, 6)) // as after a snapshot from the leader
	l.add(100, 102, 5, 10)
	r.expect("deleted entries 7-99", "100/5", "101/5")
	r.expectEnd()
}

func TestAnInterruptIsTheNormalEndOfFollowing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot interrupt a child")
	}
	t.Parallel()
	l := newLive(t)
	r := l.dump("-f")
	l.add(1, 1, 1, 10)
	r.expect("1/1")
	require.NoError(t, r.Process.Signal(os.Interrupt))
	r.expectEnd()
	run(t, exitFine, "dump", l.path, "--follow", "--until", "1h")
}

func TestASlowDumpGoesOnAfterWhatTheNodeFreed(t *testing.T) {
	t.Parallel()
	l := newLive(t)
	for first := uint64(1); first < 1000; first += 10 {
		l.add(first, first+9, 1, 4<<10)
	}
	r := l.dump("--data")
	r.expect("1/1") // it soon waits for the pipe
	l.add(1001, 1001, 1, 10)
	require.NoError(t, l.DeleteRange(1, 998))
	require.NoError(t, l.Purge(t.Context()))

	index, line := 2, r.next()
	for ; line == fmt.Sprintf("%d/1", index); index++ {
		line = r.next()
	}
	require.Contains(t, line, fmt.Sprintf("deleted entries %d-998", index))
	r.expect("999/1", "1000/1")
	r.expectEnd()
}

func TestDumpWritesEveryPartOfAnEntry(t *testing.T) {
	entry := offline.Entry{Stored: longAgo.Add(time.Millisecond), Doubtful: true, Log: &raft.Log{
		Index: 7, Term: 123456, Type: raft.LogBarrier, Data: []byte("a\xff"), Extensions: []byte("b"),
		AppendedAt: time.Date(12020, 1, 1, 1, 0, 0, 0, time.FixedZone("", 3600)),
	}}
	assert.Equal(t, `{"index":7,"term":123456,"type":"barrier","stored_at":"2020-01-01T00:00:00.001Z",`+
		`"appended_at":"12020-01-01T00:00:00Z","bytes":2,"doubtful":true,"data":"Yf8=","extensions":"Yg=="}`+"\n",
		string(appendJSON(nil, entry, 2, true)))
	assert.Equal(t, `         7  123456  barrier        2020-01-01T00:00:00Z        2  (in doubt)  "a\xff"  extensions "b"`+"\n",
		string(appendText(nil, entry, 2, true)))

	bare := offline.Entry{Log: &raft.Log{Index: 7, Term: 1, Type: 99, Data: []byte("a")}}
	assert.Equal(t, `{"index":7,"term":1,"type":"99","bytes":1}`+"\n", string(appendJSON(nil, bare, 1, false)))
	assert.Equal(t, "     INDEX   TERM  TYPE           STORED                  BYTES\n"+
		"         7      1  99             -                           1\n", string(appendText([]byte(dumpHeader), bare, 1, false)))
}
