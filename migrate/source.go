package migrate

import (
	"maps"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
)

// openStores returns the source of FromStores. It looks inside this module's own types only:
// one that embeds them may change entries and keys as it reads them.
func (j *job) openStores(logs raft.LogStore, stable raft.StableStore) (*offline.Source, error) {
	ownLogs, ownStable := offline.Backend(logs), offline.Backend(stable)
	if file, ok := ownLogs.(*boltfile.File); ok && ownStable == file {
		src := offline.BoltSource(file)
		src.LastCheck = func() error { return nil }
		return src, nil
	}
	stores := offline.RaftStores{
		Logs: logs, Stable: stable, Read: logs.GetLog, Keys: j.opts.Keys, Uint64Keys: j.opts.Uint64Keys,
	}
	if store, ok := ownLogs.(*lowtide.Store); ok {
		stores.Read = ondisk.Of(store).Read // which also finds what GetLog hides from raft
	}
	switch own := ownStable.(type) {
	case *lowtide.Store:
		files := ondisk.Of(own).Log.Meta()
		stores.Stable, stores.List, stores.Flags = own, files.Names, files.Flags()
	case *boltfile.File:
		stores.Stable = own
		stores.List = func() ([]string, error) {
			keys, err := own.Keys()
			return slices.Collect(maps.Keys(keys)), err
		}
	default:
		j.logger.Warn("a StableStore cannot list its keys, so any but raft's own and these stay behind; "+
			"FromBolt and FromWAL take them all", "keys", slices.Concat(j.opts.Keys, j.opts.Uint64Keys))
	}
	return stores.Open(j.ctx)
}
