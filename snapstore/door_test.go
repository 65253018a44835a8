package snapstore_test

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/snapstore"
)

func TestATypeThatEmbedsAStoreIsNotTakenForIt(t *testing.T) {
	store, err := snapstore.Open(t.TempDir(), snapstore.Options{})
	require.NoError(t, err)
	defer store.Close()
	type wrapper struct{ *snapstore.Store }

	require.NotNil(t, ondisk.Behind(store))
	require.Nil(t, ondisk.Behind(wrapper{store}))
	require.Nil(t, ondisk.Behind(raft.NewInmemSnapshotStore()))
	require.Nil(t, ondisk.Behind(nil))
}
