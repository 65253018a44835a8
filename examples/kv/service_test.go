package main

import (
	"errors"
	"fmt"
	"go/build"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/examples/kv/demo"
	"github.com/lowtide/lowtide/examples/kv/service"
)

func TestTheExampleNeedsOnlyWhatItsREADMESaysToCopy(t *testing.T) {
	for _, dir := range []string{".", "service"} {
		pkg, err := build.ImportDir(dir, 0)
		require.NoError(t, err)
		for _, path := range pkg.Imports {
			assert.NotContains(t, path, "/internal/", dir)
		}
	}
}

func TestAPI(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t)
	for _, step := range []struct {
		method, path, body string
		code               int
		answer             string
	}{
		{"GET", "/kv/a", "", 404, ""},
		{"PUT", "/kv/a", "\x00\xff", 200, ""},
		{"GET", "/kv/a", "", 200, "\x00\xff"},
		{"GET", "/kv/a?read=stale", "", 200, "\x00\xff"},
		{"PUT", "/kv/a%2Fb", "", 200, ""},
		{"GET", "/kv?prefix=a", "", 200, `{"a":"AP8=","a/b":""}` + "\n"},
		{"DELETE", "/kv/a", "", 200, ""},
		{"GET", "/kv/a", "", 404, ""},
		{"PUT", "/kv/largest", strings.Repeat("v", 1<<20), 200, ""},

		{"PUT", "/kv/big", strings.Repeat("v", 1<<20+1), 413, ""},
		{"GET", "/kv/big", "", 404, ""},
		{"PUT", "/kv/" + strings.Repeat("k", 1<<10+1), "", 400, ""},
		{"PUT", "/kv/%ff", "", 400, ""},
		{"GET", "/kv/a?read=quick", "", 400, ""},
		{"POST", "/kv/a", "", 405, ""},
		{"PUT", "/members/n2", "no port", 400, ""},
	} {
		answer, err := n.Do(c.ctx, step.method, step.path, step.body)
		require.Equal(t, step.code, statusCode(err), "%s %.20s: %v", step.method, step.path, err)
		require.Equal(t, step.answer, answer, "%s %.20s", step.method, step.path)
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for flags, want := range map[string]string{
		"":                               "--bootstrap, or enter one with --join",
		"--id=":                          "are required",
		"--join=nowhere":                 "is not a URL",
		"--bootstrap --join=nowhere":     "not both",
		"--log-level=loud":               "unknown --log-level",
		"--max-bytes=2XB":                "want a size",
		"--max-bytes=9999999999TiB":      "too large",
		"--min-age=7":                    "want a duration",
		"--segment-size=1KiB":            "SegmentSize is 1024",
		"--min-age=1h --trailing-logs=0": "TrailingLogs",
	} {
		_, err := c.Start(c.ctx, fmt.Sprintf("n%x", flags), strings.Fields(flags)...)
		assert.ErrorContains(t, err, want, flags)
	}
}

func TestMembersJoinAndLeave(t *testing.T) {
	t.Parallel()
	c, n1 := loneNode(t)
	n2 := c.start("n2", "--join="+n1.URL)
	n3 := c.start("n3", "--join="+n2.URL) // a follower sends it on
	c.await(n3, func(s service.Status) bool { return len(s.Members) == 3 })
	c.do(n3, http.MethodPut, "/kv/a", "1")
	require.Equal(t, "1", c.do(n2, http.MethodGet, "/kv/a", ""))

	gone := c.leader()
	c.do(c.follower(), http.MethodDelete, "/members/"+gone.ID, "")
	c.Kill(gone)
	c.put("b", "2")
	require.NoError(t, c.Verify(c.ctx, map[string]string{"a": "1", "b": "2"}))
	c.await(c.follower(), func(s service.Status) bool { return len(s.Members) == 2 })

	// With no quorum, only a stale read has an answer.
	c.Kill(c.follower())
	last := c.Nodes()[0]
	c.await(last, func(s service.Status) bool { return s.Leader == "" })
	_, err := last.Do(c.ctx, http.MethodGet, "/kv/b", "")
	require.Equal(t, http.StatusServiceUnavailable, statusCode(err))
	require.Equal(t, "2", c.do(last, http.MethodGet, "/kv/b?read=stale", ""))
}

// fill writes n keys and returns them.
func (c *cluster) fill(n int) map[string]string {
	c.t.Helper()
	acked := map[string]string{}
	for i := range n {
		key := fmt.Sprint("key", i)
		acked[key] = strings.Repeat(key, 100)
		c.put(key, acked[key])
	}
	return acked
}

func TestGracefulStopAndRestartFromSnapshot(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot interrupt a child")
	}
	t.Parallel()
	c, n := loneNode(t, "--snapshot-threshold=10", "--snapshot-interval=20ms", "--trailing-logs=5")
	acked := c.fill(30)
	c.await(n, func(s service.Status) bool { return s.Store.FirstIndex > 10 })
	require.NoError(t, c.Stop(n, os.Interrupt), c.Log(n.ID))

	c.start("n1", "--bootstrap")
	require.NoError(t, c.Verify(c.ctx, acked))
}

func TestFloorKeepsWhatRaftDeletes(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--snapshot-threshold=10", "--snapshot-interval=20ms", "--trailing-logs=5", "--min-age=1h")
	c.fill(30)
	status := c.await(n, func(s service.Status) bool { return s.Store.RequestedMark > 10 })
	require.EqualValues(t, 2, status.Store.FirstIndex, "a floor keeps all but entry 1")
	require.NotEmpty(t, status.Store.KeptBy)
}

func TestCeilingAsksRaftForSnapshot(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--trailing-logs=5", "--max-age=100ms", "--check-interval=50ms", "--erase")
	c.fill(30) // far below raft's own threshold
	status := c.await(n, func(s service.Status) bool { return s.Store.FirstIndex > 10 })
	require.NotZero(t, status.Store.SnapshotRequests)
}

func TestMetricsCoverRaftAndStore(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t)
	c.fill(3)
	status, err := n.Status(c.ctx)
	require.NoError(t, err)

	var page string
	err = demo.Retry(c.ctx, func() error {
		page = c.do(n, http.MethodGet, "/metrics", "")
		for _, line := range []string{
			`raft_apply [1-9]\d*`,
			`raft_lowtide_storeLogs_count(\{.*\})? [1-9]\d*`,
			fmt.Sprintf(`raft_lowtide_lastIndex(\{.*\})? %d`, status.Store.LastIndex),
		} {
			if !regexp.MustCompile("(?m)^" + line + "$").MatchString(page) {
				return errors.New("no line matches " + line)
			}
		}
		return nil
	})
	require.NoError(t, err, page)
}
