package main

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide"
)

func TestNodeExitsWhenItsStoreFails(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--election-timeout=1s") // the node must stop before it next votes
	acked := c.fill(3)

	// The kernel fails the next append, part of the way into a live segment.
	require.NoError(t, unix.Prlimit(n.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 16 << 10, Max: 16 << 10}, nil))
	_, err := n.Do(c.ctx, http.MethodPut, "/kv/a", strings.Repeat("v", 20<<10))
	require.Equal(t, http.StatusInternalServerError, statusCode(err))

	defer context.AfterFunc(c.ctx, func() { _ = unix.Kill(n.PID(), unix.SIGKILL) })()
	require.EqualError(t, c.Stop(n, syscall.Signal(0)), "exit status 1") // signal 0 only waits
	require.Regexp(t, "(?m)^Error: .*"+regexp.QuoteMeta(lowtide.ErrFailed.Error()), c.Log(n.ID))

	c.start("n1", "--election-timeout=250ms")
	require.NoError(t, c.Verify(c.ctx, acked))
}
