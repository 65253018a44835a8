package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// A consumer keeps a copy of the FSM's data elsewhere. After a crash or an
// error it can get a call again, so both calls must be idempotent.
type consumer interface {
	// reset replaces the copy with the data as of index.
	reset(index uint64, data map[string]string) error
	// change applies the entry at index.
	change(index uint64, c change) error
}

// A feed sends a consumer each change, from the log. Its only state is a hold
// on the next entry to send: that survives a restart, and keeps the entry when
// raft compacts the log.
type feed struct {
	name      string
	store     *lowtide.Store
	snapshots raft.SnapshotStore
	fsm       *fsm
	consumer  consumer
}

// poll sends what is new. After an error, call it again.
func (f *feed) poll() error {
	// The log also has entries that are not committed and may never be: past
	// applied, and, on a deposed leader, below a snapshot that it was sent.
	restored, applied := f.fsm.progress()
	next, held := f.position()
	if !held || next <= restored {
		var err error
		if next, err = f.startAgain(); err != nil {
			return fmt.Errorf("start the feed from a snapshot: %w", err)
		}
	}
	if next > applied {
		return nil
	}
	for ; next <= applied; next++ {
		if err := f.send(next); err != nil {
			return errors.Join(fmt.Errorf("send entry %d: %w", next, err), f.store.Hold(f.name, next))
		}
	}
	// Moving a hold costs a flush, so it moves once for all that was sent.
	return f.store.Hold(f.name, next)
}

func (f *feed) position() (next uint64, held bool) {
	for _, hold := range f.store.Holds() {
		if hold.Name == f.name {
			return hold.Index, !hold.Lost
		}
	}
	return 0, false
}

func (f *feed) send(index uint64) error {
	var entry raft.Log
	if err := f.store.GetLog(index, &entry); err != nil {
		return err
	}
	if entry.Type != raft.LogCommand {
		return nil // raft's own
	}
	var c change
	if err := json.Unmarshal(entry.Data, &c); err != nil {
		return err
	}
	return f.consumer.change(index, c)
}

// startAgain resets the consumer to the newest snapshot, and holds the entry
// after it. The hold comes last: a crash before it only repeats the reset.
func (f *feed) startAgain() (next uint64, err error) {
	index, data, err := f.newestSnapshot()
	if err != nil {
		return 0, err
	}
	if err := f.consumer.reset(index, data); err != nil {
		return 0, err
	}
	return index + 1, f.store.Hold(f.name, index+1)
}

// newestSnapshot gives no data, as of index 0, before the first snapshot.
func (f *feed) newestSnapshot() (index uint64, data map[string]string, err error) {
	list, err := f.snapshots.List()
	if err != nil || len(list) == 0 {
		return 0, map[string]string{}, err
	}
	_, body, err := f.snapshots.Open(list[0].ID)
	if err != nil {
		return 0, nil, err
	}
	defer body.Close()
	data, err = decodeSnapshot(body)
	return list[0].Index, data, err
}
