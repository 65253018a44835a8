//go:build linux || darwin

package migrations

import (
	"context"
	"errors"
	"os"

	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	walmigrate "github.com/hashicorp/raft-wal/migrate"

	"github.com/lowtide/lowtide"
)

// backToWAL copies the stopped store at from into a new raft-wal at to. ownKeys are all of the
// program's stable keys, numbers too. docs/migrating.md has users copy the rest of this file.
func backToWAL(ctx context.Context, from, to string, keys lowtide.KeyWrapper, ownKeys ...[]byte) error {
	store, err := lowtide.Open(from, lowtide.Options{ReadOnly: true, Keys: keys})
	if err != nil {
		return err
	}
	defer store.Close()
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	meta := new(metadb.BoltMetaDB)
	defer meta.Close() // raft-wal's Close leaves it locked
	w, err := wal.Open(to, wal.WithMetaStore(meta))
	if err != nil {
		return err
	}
	if store.Stats().Entries > 0 { // CopyLogs fails on an empty log
		err = walmigrate.CopyLogs(ctx, w, store, 1<<20, nil)
	}
	return errors.Join(err, walmigrate.CopyStable(ctx, w, orZero{store}, ownKeys, nil, nil), w.Close())
}

// orZero answers for a missing key as raft-wal does, which CopyStable relies on.
type orZero struct{ raft.StableStore }

func (s orZero) Get(key []byte) ([]byte, error)       { return found(s.StableStore.Get(key)) }
func (s orZero) GetUint64(key []byte) (uint64, error) { return found(s.StableStore.GetUint64(key)) }

func found[T any](value T, err error) (T, error) {
	if errors.Is(err, lowtide.ErrKeyNotFound) {
		return value, nil
	}
	return value, err
}
