package offline

import (
	"errors"
	"reflect"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// snapshotStore is where a backup finds a node's snapshots.
type snapshotStore struct {
	list func() ([]*raft.SnapshotMeta, error)
	open func(id string) (snapdir.File, error)
	keys seal.Wrapper // what the store itself encrypts with, if that is known
}

// snapshotsIn reads the snapshots in dir, beside whoever has it open.
func snapshotsIn(fsys vfs.FS, dir string) snapshotStore {
	return snapshotStore{
		list: func() (listed []*raft.SnapshotMeta, err error) {
			found, err := snapdir.List(fsys, dir)
			for _, s := range found {
				listed = append(listed, &s.SnapshotMeta)
			}
			return listed, err
		},
		open: func(id string) (snapdir.File, error) { return openStored(snapdir.Read(fsys, dir, id)) },
	}
}

// snapshotsOf reads the snapshots of any store. Those of a snapdir.Store stay in the form
// in which they are stored, and the others come as Open yields them.
func snapshotsOf(store raft.SnapshotStore) snapshotStore {
	if own, ok := store.(*snapdir.Store); ok {
		open := func(id string) (snapdir.File, error) { return openStored(own.Read(id)) }
		return snapshotStore{list: own.List, open: open, keys: own.Keys()}
	}
	return snapshotStore{list: store.List, open: func(id string) (snapdir.File, error) {
		about, state, err := store.Open(id)
		if err != nil {
			return snapdir.File{}, errors.Join(errUnopened, err)
		}
		if own := snapdir.StoreOf(state); own != nil {
			defer state.Close()
			return openStored(own.Read(id))
		}
		return snapdir.File{
			Meta: snapdir.Meta{SnapshotMeta: *about}, Path: "its state",
			Content: state, Length: max(0, about.Size), Closer: state,
		}, nil
	}}
}

func openStored(s snapdir.Snapshot, err error) (snapdir.File, error) {
	if err != nil {
		return snapdir.File{}, err
	}
	return s.OpenFile()
}

// dirOf returns the directory that has a store's snapshots, or nothing if that is not known.
func dirOf(store raft.SnapshotStore) string {
	switch store := store.(type) {
	case *snapdir.Store:
		return store.Dir()
	case *raft.FileSnapshotStore: // which has no method that tells
		if path := reflect.ValueOf(store).Elem().FieldByName("path"); path.Kind() == reflect.String {
			return path.String()
		}
	}
	return ""
}

// errUnopened marks the errors of other stores, which do not say whether they mean damage.
var errUnopened = errors.New("it does not open")
