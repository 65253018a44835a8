package migrate

import (
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/raftboltdb"
)

// openStores returns the source of FromStores. It looks inside this module's own types only:
// one that embeds them may change entries and keys as it reads them.
func (o Options) openStores(ctx context.Context, logs raft.LogStore, stable raft.StableStore) (*offline.Source, error) {
	stores := offline.RaftStores{Logs: logs, Stable: stable, Read: logs.GetLog, Keys: o.Keys, Uint64Keys: o.Uint64Keys}
	store, logFile := inside(logs)
	if store != nil {
		stores.Read = ondisk.Of(store).Read // which also finds what GetLog hides from raft
	}
	store, file := inside(stable)
	switch {
	case store != nil:
		files := ondisk.Of(store).Log.Meta()
		stores.Stable, stores.List, stores.Flags = store, files.Names, files.Flags()
	case file != nil && file == logFile:
		return offline.BoltSource(file), nil
	case file != nil:
		stores.Stable, stores.List = file, file.Names
	default:
		errs.LoggerOrStderr(o.Logger).Warn("a StableStore cannot list its keys, so any but raft's own and these "+
			"stay behind; FromBolt and FromWAL take them all", "keys", slices.Concat(o.Keys, o.Uint64Keys))
	}
	return stores.Open(ctx)
}

// inside returns the lowtide store or the bolt file that a LogStore or a StableStore stands on, if either.
func inside(store any) (*lowtide.Store, *boltfile.File) {
	if dropIn, ok := store.(*raftboltdb.BoltStore); ok {
		return dropIn.Store(), boltfile.Of(dropIn)
	}
	own, _ := store.(*lowtide.Store)
	return own, nil
}
