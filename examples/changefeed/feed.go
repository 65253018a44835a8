package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

// A consumer keeps a copy of the FSM's data elsewhere. After a crash or an
// error it can get calls again, so they must be idempotent.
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
	name     string
	node     *raftnode.Node
	consumer consumer
}

// follow sends changes until ctx ends or something fails. Call it again to resume.
func (f *feed) follow(ctx context.Context) (err error) {
	for next, held := f.position(); ; held = false {
		if !held {
			next, err = f.startAgain()
			if err != nil {
				return fmt.Errorf("start the feed from a snapshot: %w", err)
			}
		}
		if err := f.sendFrom(ctx, next); !errors.Is(err, raft.ErrLogNotFound) {
			return err
		}
	}
}

func (f *feed) sendFrom(ctx context.Context, next uint64) error {
	for entry, err := range f.node.Store.Committed(ctx, next) {
		if err != nil {
			return err
		}
		if err := f.send(entry); err != nil {
			return errors.Join(fmt.Errorf("send entry %d: %w", entry.Index, err), f.node.Store.Hold(f.name, entry.Index))
		}
		// Moving a hold costs a flush, so a feed that is behind seldom does it.
		if entry.Index >= f.node.CommitIndex() || entry.Index%1000 == 0 {
			if err := f.node.Store.Hold(f.name, entry.Index+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *feed) send(entry *raft.Log) error {
	if entry.Type != raft.LogCommand {
		return nil // raft's own
	}
	var c change
	if err := json.Unmarshal(entry.Data, &c); err != nil {
		return err
	}
	return f.consumer.change(entry.Index, c)
}

func (f *feed) position() (next uint64, held bool) {
	for _, hold := range f.node.Store.Holds() {
		if hold.Name == f.name {
			return hold.Index, !hold.Lost
		}
	}
	return 0, false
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
	return index + 1, f.node.Store.Hold(f.name, index+1)
}

// newestSnapshot gives no data, as of entry 1, before the first snapshot. That entry
// is only the first configuration, and a hold should not keep it.
func (f *feed) newestSnapshot() (index uint64, data map[string]string, err error) {
	list, err := f.node.Snapshots.List()
	if err != nil || len(list) == 0 {
		return 1, map[string]string{}, err
	}
	_, body, err := f.node.Snapshots.Open(list[0].ID)
	if err != nil {
		return 0, nil, err
	}
	defer body.Close()
	data, err = decodeSnapshot(body)
	return list[0].Index, data, err
}
