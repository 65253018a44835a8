package snapdir

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	msgpack "github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

var (
	errCancelled = errors.New("the snapshot was cancelled")
	errComplete  = errors.New("the snapshot is already complete")
)

// sink is a snapshot that is being written.
type sink struct {
	store *Store
	id    string

	mu     sync.Mutex
	file   *vfs.Stream
	writer *Writer
	ended  error // why no more can be written: errComplete, errCancelled or a failure
}

// Create implements raft.SnapshotStore.
func (s *Store) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	if version != 1 {
		return nil, fmt.Errorf("unsupported snapshot version %d", version)
	}
	peers, err := encodePeers(configuration, transport)
	if err != nil {
		return nil, err
	}
	writer, err := NewWriter(raft.SnapshotMeta{
		Version: version, Index: index, Term: term,
		Peers: peers, Configuration: configuration.Clone(), ConfigurationIndex: configurationIndex,
	}, s.opts)
	if err != nil {
		return nil, err
	}
	if err := s.remake(); err != nil {
		return nil, err
	}
	if err := s.checkTerm(logstate.Snapshot{Index: index, Term: term}); err != nil {
		return nil, err
	}
	// What a crash or a failed removal left behind may be the room that this one needs.
	if err := s.tidy(func() error { return s.reapLocked(flushFound) }); err != nil {
		return nil, err
	}
	writer.Meta.ID, err = s.reserveID(term, index)
	if err != nil {
		return nil, err
	}
	k := &sink{store: s, id: writer.Meta.ID, writer: writer}
	k.file, err = create(s.fs(), k.path(), writer.Meta, writer.Envelope)
	if err != nil {
		return nil, k.abandonLocked(err) // nobody else has k yet
	}
	writer.Start(k.file)
	return k, nil
}

// checkTerm refuses a snapshot that goes on from one of a later term. One that is older in
// both index and term passes, since a leader may send that.
func (s *Store) checkTerm(next logstate.Snapshot) error {
	found, err := List(s.fs(), s.dir)
	for _, snapshot := range found {
		if next.Abandoned([]logstate.Snapshot{logstate.SnapshotOf(&snapshot.SnapshotMeta)}) {
			return fmt.Errorf("a snapshot at index %d of term %d cannot follow %s, whose term is later: "+
				"the node's store may have been deleted or replaced while its snapshots were kept. %s",
				next.Index, next.Term, snapshot.Path, errs.Rejoin)
		}
	}
	return err
}

// encodePeers lists the voters as raft's oldest protocol did. A leader still sends that.
func encodePeers(configuration raft.Configuration, transport raft.Transport) (encoded []byte, err error) {
	var peers [][]byte
	for _, server := range configuration.Servers {
		switch {
		case server.Suffrage != raft.Voter:
		case transport == nil:
			peers = append(peers, []byte(server.Address)) // as both of raft's transports do
		default:
			peers = append(peers, transport.EncodePeer(server.ID, server.Address))
		}
	}
	err = msgpack.NewEncoderBytes(&encoded, new(msgpack.MsgpackHandle)).Encode(peers)
	return encoded, err
}

// reserveID names a snapshot as raft does, and later than any other of the same entry
// even if the clock has stood still or gone back. raft.RecoverCluster makes such a
// one, and it must be listed first.
func (s *Store) reserveID(term, index uint64) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := s.fs().List(s.dir)
	if err != nil {
		return "", err
	}
	name := Name{Term: term, Index: index, Millis: uint64(max(0, time.Now().UnixMilli()))}
	for _, entry := range entries {
		id, _ := cutTemporary(entry.Name)
		if other, ok := ParseName(id); ok && other.Term == term && other.Index == index {
			name.Millis = max(name.Millis, other.Millis+1)
		}
	}
	for s.writing[name.String()] {
		name.Millis++
	}
	s.writing[name.String()] = true
	return name.String(), nil
}

func (k *sink) path() string { return filepath.Join(k.store.dir, k.id+TempSuffix) }

// create makes a snapshot's directory with its key file, and returns its empty state file.
func create(fsys vfs.FS, path string, about Meta, envelope []byte) (*vfs.Stream, error) {
	if err := fsys.Mkdir(path); err != nil {
		return nil, err
	}
	if err := createKey(fsys, path, about, envelope); err != nil {
		return nil, err
	}
	return vfs.CreateStream(fsys, filepath.Join(path, about.stateName()))
}

// createKey makes the key file, if the snapshot needs one.
func createKey(fsys vfs.FS, path string, about Meta, envelope []byte) error {
	if !about.Sealed() {
		return nil
	}
	capacity := int64(format.ImageHeaderSize + len(envelope))
	keyFile, err := meta.CreatePair(keySpec(fsys, path), about.Container.Salt, capacity, envelope)
	if err != nil {
		return err
	}
	return keyFile.Close()
}

func (k *sink) ID() string { return k.id }

// Write removes the snapshot at its first failure, so a full disk has its room back
// whatever the caller does next.
func (k *sink) Write(p []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil {
		return 0, k.ended
	}
	n, err := k.writer.Write(p)
	if err != nil {
		return n, k.abandonLocked(err)
	}
	return n, nil
}

// Close returns nil only if the snapshot is durable. Both the state machine and raft
// call it, and raft compacts the log on its answer, so a failure is given every time.
func (k *sink) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case errors.Is(k.ended, errComplete):
		return nil
	case k.ended != nil:
		return k.ended
	}
	if err := k.finishLocked(); err != nil {
		return k.abandonLocked(err)
	}
	k.ended, k.file, k.writer = errComplete, nil, nil
	return nil
}

func (k *sink) finishLocked() error {
	if err := k.writer.Finish(); err != nil {
		return err
	}
	if err := complete(k.store.fs(), k.path(), k.file, k.writer.Meta); err != nil {
		return err
	}
	return k.store.publish(k.id)
}

// complete closes the state file that create returned, and makes all in the directory durable.
func complete(fsys vfs.FS, path string, state *vfs.Stream, about Meta) error {
	if err := state.Finish(flushState); err != nil {
		return err
	}
	if err := writeMeta(fsys, filepath.Join(path, MetaFile), about); err != nil {
		return err
	}
	return fsys.SyncDir(path, flushFiles)
}

func writeMeta(fsys vfs.FS, path string, about Meta) error {
	content, err := about.Encode()
	if err != nil {
		return err
	}
	return vfs.WriteFile(fsys, path, content, flushMeta)
}

// Cancel does nothing to a snapshot that is complete.
func (k *sink) Cancel() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil {
		return nil
	}
	k.ended = errCancelled
	return k.removeLocked()
}

// abandonLocked ends the snapshot because of cause, and returns the error to give.
func (k *sink) abandonLocked(cause error) error {
	k.ended = fmt.Errorf("snapshot %s was not stored: %w", k.id, cause)
	k.store.warnIf(k.removeLocked(), "the remains of a snapshot could not be removed yet")
	return k.ended
}

func (k *sink) removeLocked() error {
	if k.file != nil {
		_ = k.file.Close() // its bytes are not wanted
	}
	k.file, k.writer = nil, nil
	err := vfs.RemoveAll(k.store.fs(), k.path())
	k.store.mu.Lock()
	defer k.store.mu.Unlock()
	delete(k.store.writing, k.id)
	return err
}
