package migrate

import (
	"reflect"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/private"
)

// openStores returns the source of FromStores.
func (j *job) openStores(logs raft.LogStore, stable raft.StableStore) (*offline.Source, error) {
	if file, ok := logs.(*boltfile.File); ok { // from raftboltdb.MigrateToV2
		src := offline.BoltSource(file)
		src.LastCheck = func() error { return nil }
		return src, nil
	}
	stores := offline.RaftStores{
		Logs: logs, Stable: stable, Read: readerOf(logs), Keys: j.opts.Keys, Uint64Keys: j.opts.Uint64Keys,
	}
	return stores.Open(j.ctx)
}

// readerOf returns GetLog, or for a lowtide store a read that also finds what that hides from raft.
func readerOf(logs raft.LogStore) func(uint64, *raft.Log) error {
	store, _ := logs.(*lowtide.Store)
	if dropIn, ok := logs.(interface{ Store() *lowtide.Store }); ok && isDropIn(logs) {
		store = dropIn.Store()
	}
	if store == nil {
		return logs.GetLog
	}
	return private.Of(store).Read
}

// isDropIn reports whether logs is raftboltdb's own type, which imports this package. A type that
// embeds it may change entries as it reads them.
func isDropIn(logs raft.LogStore) bool {
	kind := reflect.TypeOf(logs)
	return kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == reflect.TypeFor[lowtide.Store]().PkgPath()+"/raftboltdb"
}
