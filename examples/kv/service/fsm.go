package service

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
)

const (
	opPut      byte = iota + 1
	opDelete        // has no value
	opAnnounce      // the key is the leader's ID and the value its URL
)

// A command is one entry's data: the op, the key's length as a uvarint, the
// key, and the value.
type command struct {
	op    byte
	key   string
	value []byte
}

func (c command) encode() []byte {
	data := binary.AppendUvarint([]byte{c.op}, uint64(len(c.key)))
	return append(append(data, c.key...), c.value...)
}

func decodeCommand(data []byte) (command, error) {
	if len(data) == 0 {
		return command{}, errors.New("empty command")
	}
	keyLen, n := binary.Uvarint(data[1:])
	if n <= 0 || keyLen > uint64(len(data)-1-n) {
		return command{}, errors.New("truncated command")
	}
	rest := data[1+n:]
	return command{op: data[0], key: string(rest[:keyLen]), value: rest[keyLen:]}, nil
}

// state is all that is replicated. A value is replaced and never changed, so
// readers and snapshots share its bytes.
type state struct {
	Values map[string][]byte
	Leader announcement
}

type announcement struct {
	ID  raft.ServerID
	URL string
}

// fsm keeps the state in memory. Raft rebuilds it at each start, from the
// newest snapshot and the log.
type fsm struct {
	mu    sync.RWMutex
	state state
}

var _ raft.ConfigurationStore = (*fsm)(nil)

func newFSM() *fsm {
	return &fsm{state: state{Values: map[string][]byte{}}}
}

// Apply returns nil or an error.
func (f *fsm) Apply(entry *raft.Log) any {
	c, err := decodeCommand(entry.Data)
	if err != nil {
		return fmt.Errorf("entry %d: %w", entry.Index, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch c.op {
	case opPut:
		f.state.Values[c.key] = c.value
	case opDelete:
		delete(f.state.Values, c.key)
	case opAnnounce:
		f.state.Leader = announcement{ID: raft.ServerID(c.key), URL: string(c.value)}
	default:
		return fmt.Errorf("entry %d: unknown op %d", entry.Index, c.op)
	}
	return nil
}

// StoreConfiguration has nothing to store. Without the method, raft takes no
// snapshot between a change of members and the next write, and an idle cluster
// could not meet a ceiling.
func (f *fsm) StoreConfiguration(uint64, raft.Configuration) {}

// Snapshot copies the map, because Persist runs beside later calls to Apply.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return state{Values: maps.Clone(f.state.Values), Leader: f.state.Leader}, nil
}

// Restore replaces the state, or leaves it alone on an error.
func (f *fsm) Restore(snapshot io.ReadCloser) error {
	restored := state{Values: map[string][]byte{}}
	if err := gob.NewDecoder(snapshot).Decode(&restored); err != nil {
		return fmt.Errorf("decode snapshot: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = restored
	return nil
}

// Persist writes the state to sink.
func (s state) Persist(sink raft.SnapshotSink) error {
	if err := gob.NewEncoder(sink).Encode(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// Release leaves the copy to the garbage collector.
func (state) Release() {}

func (f *fsm) get(key string) (value []byte, found bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	value, found = f.state.Values[key]
	return value, found
}

func (f *fsm) list(prefix string) map[string][]byte {
	f.mu.RLock()
	defer f.mu.RUnlock()
	matches := map[string][]byte{}
	for key, value := range f.state.Values {
		if strings.HasPrefix(key, prefix) {
			matches[key] = append([]byte{}, value...) // gob restores empty as nil, which is null in JSON
		}
	}
	return matches
}

func (f *fsm) leader() announcement {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.state.Leader
}
