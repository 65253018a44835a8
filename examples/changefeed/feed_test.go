package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func Example() {
	main()
	// Output:
	// A new feed starts from nothing.
	//   1: reset to map[]
	//   4: "tide" = "high"
	// Raft compacts the log while the feed is away. The hold keeps its entries.
	//   requested mark 6, effective mark 5
	//   5: "tide" = "ebbing"
	//   6: "wind" = "west"
	// The node restarts, and the feed resumes from its hold.
	//   7: "tide" = "low"
	// A restore wipes the log, so the feed starts again from the snapshot.
	//   13: reset to map["tide":"slack"]
	//   15: "tide" = "rising"
}

// recorder is a consumer that refuses changes to one key.
type recorder struct {
	calls  []string
	refuse string
}

var errRefused = errors.New("refused")

func (r *recorder) reset(_ uint64, data map[string]string) error {
	r.calls = append(r.calls, fmt.Sprint(data))
	return nil
}

func (r *recorder) change(_ uint64, c change) error {
	if c.Key == r.refuse {
		return errRefused
	}
	r.calls = append(r.calls, c.Key+"="+c.Value)
	return nil
}

// caughtUp returns a node whose feed has sent a=1.
func caughtUp(t *testing.T) (*node, *recorder) {
	t.Helper()
	r := &recorder{}
	n, err := startNode(t.TempDir(), r)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.Close()) })
	require.NoError(t, n.set("a", "1"))
	require.Equal(t, []string{"map[]", "a=1"}, sent(t, n, r))
	return n, r
}

func sent(t *testing.T, n *node, r *recorder) []string {
	t.Helper()
	r.calls = nil
	require.NoError(t, n.catchUp())
	return r.calls
}

// storeUncommitted leaves an entry as a leader with no quorum does.
func storeUncommitted(t *testing.T, n *node) {
	t.Helper()
	require.NoError(t, n.Store.StoreLog(&raft.Log{
		Index: n.LastIndex() + 1,
		Term:  n.CurrentTerm(),
		Data:  []byte(`{"Key":"uncommitted"}`),
	}))
}

func TestFeedSendsOnlyWhatIsCommitted(t *testing.T) {
	n, r := caughtUp(t)
	storeUncommitted(t, n)
	require.Empty(t, sent(t, n, r))
	require.NoError(t, n.set("b", "2"))
	require.Equal(t, []string{"b=2"}, sent(t, n, r))
}

func TestFeedResumesAtTheChangeThatFailed(t *testing.T) {
	n, r := caughtUp(t)
	require.NoError(t, errors.Join(n.set("b", "2"), n.set("c", "3"), n.set("d", "4")))
	r.refuse = "c"
	require.ErrorIs(t, n.catchUp(), errRefused)
	require.NoError(t, n.Snapshot().Error())
	r.refuse = ""
	require.Equal(t, []string{"c=3", "d=4"}, sent(t, n, r))
}

func TestFeedStartsAgainWhenTheFSMIsRestoredPastIt(t *testing.T) {
	n, r := caughtUp(t)
	storeUncommitted(t, n)
	// Raft puts a restored snapshot past every entry that it has stored, and must be told of this one.
	const data = `{"b":"2"}`
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: n.LastIndex() + 1, Size: int64(len(data))}
	require.NoError(t, n.Restore(meta, strings.NewReader(data), 0))
	require.NoError(t, n.set("c", "3"))
	require.Equal(t, []string{"map[b:2]", "c=3"}, sent(t, n, r))
}

func TestFeedStartsAgainWhenItsHoldIsLost(t *testing.T) {
	n, r := caughtUp(t)
	require.NoError(t, errors.Join(n.set("b", "2"), n.Snapshot().Error()))
	require.NoError(t, n.Store.DeleteRange(0, n.LastIndex()))
	require.True(t, n.Store.Holds()[0].Lost)

	require.Equal(t, []string{"map[a:1 b:2]"}, sent(t, n, r))
	require.NoError(t, n.set("c", "3"))
	require.Equal(t, []string{"c=3"}, sent(t, n, r))
}
