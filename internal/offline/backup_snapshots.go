package offline

import (
	"errors"
	"io"
	"reflect"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// snapshotStore is where a backup finds a node's snapshots.
type snapshotStore struct {
	list func() ([]*raft.SnapshotMeta, error)
	open func(id string) (*state, error)
	keys seal.Wrapper // what the store itself encrypts with, if that is known
}

// state is a snapshot's state file, open, with all that goes with it.
type state struct {
	io.ReadCloser
	meta     snapdir.Meta
	envelope []byte
	size     int64
	stored   *snapdir.Snapshot // nil if the file is the state as a store's Open yields it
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
		open: func(id string) (*state, error) { return openStored(snapdir.Read(fsys, dir, id)) },
	}
}

// snapshotsOf reads the snapshots of any store. Those of a snapdir.Store stay in the form
// in which they are stored, and the others come as Open yields them.
func snapshotsOf(store raft.SnapshotStore) snapshotStore {
	if own, ok := store.(*snapdir.Store); ok {
		open := func(id string) (*state, error) { return openStored(own.Stored(id)) }
		return snapshotStore{list: own.List, open: open, keys: own.Keys()}
	}
	return snapshotStore{list: store.List, open: func(id string) (*state, error) {
		meta, file, err := store.Open(id)
		if err != nil {
			return nil, errors.Join(errUnopened, err)
		}
		if stored, ok := snapdir.StoredBehind(file); ok {
			defer file.Close()
			return openStored(stored(id))
		}
		return &state{ReadCloser: file, meta: wellNamed(snapdir.Meta{SnapshotMeta: *meta}), size: meta.Size}, nil
	}}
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

func openStored(s snapdir.Snapshot, err error) (*state, error) {
	if err != nil {
		return nil, err
	}
	file, size, err := s.OpenStored()
	if err != nil {
		return nil, err
	}
	return &state{ReadCloser: file, meta: wellNamed(s.Meta), envelope: s.Key.Payload, size: size, stored: &s}, nil
}

// wellNamed gives a snapshot the kind of ID that raft's own store would.
func wellNamed(m snapdir.Meta) snapdir.Meta {
	if !isWellNamed(m) {
		m.ID = snapdir.Name{Term: m.Term, Index: m.Index, Millis: uint64(max(0, time.Now().UnixMilli()))}.String()
	}
	return m
}
