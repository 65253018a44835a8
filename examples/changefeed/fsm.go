package main

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"sync"

	"github.com/hashicorp/raft"
)

// A change is one entry's data, as JSON.
type change struct{ Key, Value string }

// fsm is a map that also tells a feed which entries it may read.
type fsm struct {
	snapshots raft.SnapshotStore
	data      map[string]string // raft's calls do not overlap, so it needs no lock

	mu                sync.Mutex
	restored, applied uint64
}

// progress bounds the entries that the FSM took from this node's own log: those
// after restored, up to applied. Raft's AppliedIndex runs ahead of the FSM, and
// does not say where a snapshot stood in for the log.
func (f *fsm) progress() (restored, applied uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.restored, f.applied
}

func (f *fsm) Apply(entry *raft.Log) any {
	var c change
	if err := json.Unmarshal(entry.Data, &c); err != nil {
		return err
	}
	f.data[c.Key] = c.Value
	f.mu.Lock()
	defer f.mu.Unlock()
	f.applied = entry.Index
	return nil
}

// Restore is not told the snapshot's index. Raft stores a snapshot before it
// restores it, so the newest stored one is this one, or errs on the safe side.
func (f *fsm) Restore(body io.ReadCloser) error {
	list, err := f.snapshots.List()
	if err != nil || len(list) == 0 {
		return errors.Join(errors.New("cannot list the snapshot being restored"), err)
	}
	data, err := decodeSnapshot(body)
	if err != nil {
		return err
	}
	f.data = data
	f.mu.Lock()
	defer f.mu.Unlock()
	f.restored = list[0].Index
	return nil
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) { return snapshot(maps.Clone(f.data)), nil }

type snapshot map[string]string

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := json.NewEncoder(sink).Encode(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}

func decodeSnapshot(body io.Reader) (map[string]string, error) {
	data := map[string]string{}
	err := json.NewDecoder(body).Decode(&data)
	return data, err
}
