package confdb

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
)

func membership(index uint64, id string) *raft.Log {
	data := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(id)}}})
	return &raft.Log{Index: index, Term: 1, Type: raft.LogConfiguration, Data: data}
}

func at(offset int64) format.Position { return format.Position{Seq: 1, Offset: offset} }

// batch describes an append to a log whose first index is lowest.
func batch(end format.Position, lowest uint64, entries ...*raft.Log) Batch {
	b := Batch{End: end, InLog: func(index uint64) bool { return index >= lowest }}
	for _, entry := range entries {
		b.Slots = append(b.Slots, format.Slot{Index: entry.Index})
		if entry.Type == raft.LogConfiguration {
			b.Memberships = append(b.Memberships, entry)
		}
	}
	return b
}

// describe gives each item's index and the ID of its server.
func describe(t *testing.T, h History) string {
	var items []string
	for _, item := range h.Items {
		configuration, ok := Decode(item.Data)
		require.True(t, ok)
		items = append(items, fmt.Sprintf("%d %s", item.Index, configuration.Servers[0].ID))
	}
	return strings.Join(items, ", ")
}

func TestHistoryFollowsTheLog(t *testing.T) {
	const unchanged = "10 a, 20 b, 30 c"
	start := History{}.Appended(batch(at(1), 0, membership(10, "a"), membership(20, "b"), membership(30, "c")))
	appended := func(lowest uint64, entries ...*raft.Log) History {
		return start.Appended(batch(at(2), lowest, entries...))
	}
	for name, c := range map[string]struct {
		got  History
		want string
	}{
		"a command changes nothing":                  {appended(1, &raft.Log{Index: 31}), unchanged},
		"a membership is added":                      {appended(1, membership(31, "d")), unchanged + ", 31 d"},
		"compacted items stay":                       {appended(25, membership(31, "d")), unchanged + ", 31 d"},
		"an overwrite drops its item only":           {appended(1, &raft.Log{Index: 20}), "10 a, 30 c"},
		"an overwrite replaces its item":             {appended(1, membership(20, "d")), "10 a, 20 d, 30 c"},
		"a gap in a batch overwrites nothing":        {appended(1, &raft.Log{Index: 19}, membership(21, "d")), "10 a, 20 b, 21 d, 30 c"},
		"an append drops what a wiped log had later": {appended(99, &raft.Log{Index: 15}), "10 a"},
		"a truncation drops its items":               {start.Revoked(at(2), 20, 99), "10 a"},
		"a middle delete drops its items":            {start.Revoked(at(2), 11, 20), "10 a, 30 c"},
		"a delete between items changes nothing":     {start.Revoked(at(2), 11, 19), unchanged},
		"a frame at the stamp changes nothing":       {start.Revoked(at(1), 0, 99), unchanged},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, describe(t, c.got))
			require.Equal(t, c.want == unchanged, c.got.Changed == start.Changed, "only a change needs saving")
			require.Equal(t, unchanged, describe(t, start))
		})
	}
}

func TestWhatIsNoUsableMembershipIsLeftOut(t *testing.T) {
	command := membership(1, "a")
	command.Type = raft.LogCommand
	for name, entry := range map[string]*raft.Log{
		"a command":                          command,
		"no data":                            {Type: raft.LogConfiguration},
		"garbage":                            {Type: raft.LogConfiguration, Data: []byte("\xc1garbage")},
		"a huge one":                         membership(1, strings.Repeat("a", maxRecord)),
		"old garbage":                        {Type: raft.LogAddPeerDeprecated, Data: []byte("\xc1garbage")},
		"old, and huge once it is converted": {Type: raft.LogAddPeerDeprecated, Data: []byte("\xdc\x04\x00" + strings.Repeat("\xa1a", 1024))},
	} {
		require.Empty(t, History{}.With(entry).Items, name)
	}
}

// Every release reads an item with Decode.
func TestAnOldMembershipIsKeptInThePresentEncoding(t *testing.T) {
	want := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}, {ID: "b", Address: "b"}}})
	for _, kind := range []raft.LogType{raft.LogAddPeerDeprecated, raft.LogRemovePeerDeprecated} {
		h := History{}.With(&raft.Log{Index: 2, Term: 1, Type: kind, Data: []byte("\x92\xa1a\xa1b")})
		require.Equal(t, []format.Membership{{Index: 2, Term: 1, Data: want}}, h.Items)
	}
}

func TestHistoryKeepsItsOwnCopy(t *testing.T) {
	entry := membership(1, "a")
	h := History{}.With(entry)
	clear(entry.Data)
	require.Equal(t, "1 a", describe(t, h))
}

func TestTheOldestItemsGiveWay(t *testing.T) {
	var h History
	id := strings.Repeat("a", 1000)
	for index := range uint64(100) {
		h = h.With(membership(index, id))
	}
	size := format.ImageHeaderSize + len(format.History(h).Append(nil))
	require.LessOrEqual(t, size, capacity)
	require.Greater(t, size+format.MembershipFixedSize+len(h.Items[0].Data), capacity, "no more go than must")
	for i, item := range h.Items {
		require.EqualValues(t, 100-len(h.Items)+i, item.Index)
	}
}

func TestReplayMayStartBeforeTheSave(t *testing.T) {
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var frames []func(History) History
		for i := range 1 + rng.Int64N(20) {
			end, a, b := format.Position{Seq: uint64(1 + i/4), Offset: i % 4}, rng.Uint64N(9), rng.Uint64N(9)
			entry := membership(a, strings.Repeat("a", 9000+int(i))) // four do not fit
			kinds := []func(History) History{
				func(h History) History { return h.Appended(batch(end, b, entry)) },
				func(h History) History { return h.Appended(batch(end, b, &raft.Log{Index: a})) },
				func(h History) History { return h.Revoked(end, a, b) },
			}
			frames = append(frames, kinds[rng.IntN(len(kinds))])
		}
		replay := func(h History, from, to int) History {
			for _, frame := range frames[from:to] {
				h = frame(h)
			}
			return h
		}
		saved := rng.IntN(len(frames) + 1)
		checkpoint := rng.IntN(saved + 1)
		whole := replay(History{}, 0, len(frames))
		require.Equal(t, whole, replay(replay(History{}, 0, saved), checkpoint, len(frames)), "seed %d", seed)
	}
}
