package store

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestRaftIsToldOnlyOfCommittedEntriesThatItCanReplay(t *testing.T) {
	type types = map[uint64]raft.LogType
	for name, c := range map[string]struct {
		first, commit, want uint64
		types               types
	}{
		"commands":                         {first: 101, commit: 200, want: 200},
		"as many as raft's queue takes":    {first: 101, commit: 8292, want: 8292},
		"one more":                         {first: 101, commit: 8293, want: 8292},
		"the first membership":             {first: 1, commit: 200, want: 0, types: types{1: raft.LogConfiguration}},
		"two changes of membership":        {first: 101, commit: 200, want: 149, types: types{150: raft.LogConfiguration, 160: raft.LogConfiguration}},
		"one at the commit index":          {first: 101, commit: 200, want: 199, types: types{200: raft.LogConfiguration}},
		"one that is not committed":        {first: 101, commit: 200, want: 200, types: types{201: raft.LogConfiguration}},
		"a peer added by an old protocol":  {first: 101, commit: 200, want: 149, types: types{150: raft.LogAddPeerDeprecated}},
		"one removed by that old protocol": {first: 101, commit: 200, want: 149, types: types{150: raft.LogRemovePeerDeprecated}},
	} {
		disk := simdisk.New()
		store := openSim(t, disk, lowtide.Options{})
		entries := entriesAt(c.first, c.commit+5, 8)
		for index, kind := range c.types {
			entries[index-c.first].Type = kind
		}
		require.NoError(t, store.StageCommitIndex(c.commit))
		require.NoError(t, store.StoreLogs(entries))

		got, err := openSim(t, disk.Crash(), lowtide.Options{}).GetCommitIndex()
		require.NoError(t, err)
		require.Equal(t, c.want, got, name)
		got, err = openSim(t, disk, lowtide.Options{ReadOnly: true}).GetCommitIndex()
		require.NoError(t, err)
		require.Equal(t, c.commit, got, "%s, as a tool sees it", name)
	}
}
