package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/examples/kv/demo"
	"github.com/lowtide/lowtide/examples/kv/service"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

// TestMain makes the test binary's children run the real program.
func TestMain(m *testing.M) {
	const isChild = "KV_TEST_CHILD"
	if os.Getenv(isChild) != "" {
		service.StartRaft = startInLayout
		main()
		return
	}
	os.Setenv(isChild, "1")
	os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	m.Run()
}

// steadyLeader is for a test that an unplanned election would fail. The leader then keeps
// its place though a busy machine pauses it for most of a second.
const steadyLeader = "--election-timeout=2s"

// cluster is a demo.Cluster that lasts as long as a test.
type cluster struct {
	*demo.Cluster
	t   *testing.T
	ctx context.Context // ends only if the test hangs
}

func newCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	emulator.QEMU.Skip(t, "cannot run the nodes, which the example starts by itself")
	c, err := demo.NewCluster(append([]string{"--election-timeout=250ms", "--segment-size=64KiB"}, flags...)...)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(func() {
		cancel()
		if t.Failed() {
			for _, n := range c.Nodes() {
				t.Logf("%s logged:\n%s", n.ID, c.Log(n.ID))
			}
		}
		assert.NoError(t, c.Close())
	})
	return &cluster{c, t, ctx}
}

// loneNode returns the leader of a cluster of one.
func loneNode(t *testing.T, flags ...string) (*cluster, *demo.Node) {
	t.Helper()
	c := newCluster(t, flags...)
	n := c.start("n1", "--bootstrap")
	c.put("ready", "")
	return c, n
}

func (c *cluster) start(id string, flags ...string) *demo.Node {
	c.t.Helper()
	n, err := c.Start(c.ctx, id, flags...)
	require.NoError(c.t, err)
	return n
}

func (c *cluster) leader() *demo.Node {
	c.t.Helper()
	n, err := c.Leader(c.ctx)
	require.NoError(c.t, err)
	return n
}

func (c *cluster) follower() *demo.Node {
	c.t.Helper()
	nodes := c.Nodes()
	if nodes[0] == c.leader() {
		return nodes[1]
	}
	return nodes[0]
}

func (c *cluster) put(key, value string) {
	c.t.Helper()
	require.NoError(c.t, c.Put(c.ctx, key, value))
}

// do repeats a request until it succeeds, since an election can strike any.
func (c *cluster) do(n *demo.Node, method, path, body string) (answer string) {
	c.t.Helper()
	require.NoError(c.t, demo.Retry(c.ctx, func() (err error) {
		answer, err = n.Do(c.ctx, method, path, body)
		return err
	}))
	return answer
}

// await returns the first status of n that is as wanted.
func (c *cluster) await(n *demo.Node, wanted func(service.Status) bool) (status service.Status) {
	c.t.Helper()
	err := demo.Retry(c.ctx, func() (err error) {
		if status, err = n.Status(c.ctx); err == nil && !wanted(status) {
			return errors.New("not the wanted status")
		}
		return err
	})
	require.NoError(c.t, err, "%+v", status)
	return status
}

// statusCode is 200 for any success, and 0 if there was no answer.
func statusCode(err error) int {
	if err == nil {
		return http.StatusOK
	}
	var status demo.StatusError
	errors.As(err, &status)
	return status.Code
}
