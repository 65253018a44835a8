package cluster

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A calls Restore while it is cut off, so no other node ever has that state. The snapshot ends
// within B's log, or far beyond it. A fails to store Restore's no-op and restarts, so its log is empty.
func TestLeaderDeposedDuringRestoreTakesNoEntriesUntilItIsSentASnapshot(t *testing.T) {
	for _, index := range []uint64{0, 100} {
		t.Run(fmt.Sprint("index ", index), func(t *testing.T) {
			var trace strings.Builder
			s := wrapped(3)
			s.maxAppendEntries, s.nodes[0].failsAbove = 64, true
			simulate(t, s, &trace, func(c *cluster) {
				a, b := c.lead(), c.nodes[1]
				c.strand(a, 2)
				backup := append(a.machine.state(), record{Write: c.ledger.newWrite()}).encode()
				meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: index, Size: int64(len(backup))}
				a.suffer(failingAppends, forever)
				require.Error(c.t, a.raft.Restore(meta, bytes.NewReader(backup), 0))
				c.disarm()
				a.cut()
				c.restart(a)
				restored := a.raft.LastIndex()
				c.elect(b)
				c.network.heal()
				c.write(b, 150)
				c.pass(30 * time.Second)
				assert.Equal(c.t, restored, a.raft.LastIndex(), "it could be elected")
				assert.True(c.t, bytes.Equal(backup, a.machine.state().encode()), "it has applied entries to another state")

				c.compact(b)
				c.until("A has B's state", func() bool { return bytes.Equal(a.machine.state().encode(), b.machine.state().encode()) })
			})
			require.Equal(t, 1, strings.Count(trace.String(), "A store: this node's snapshot was never committed"))
		})
	}
}
