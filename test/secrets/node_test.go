package secrets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftnode"
)

const (
	secret = "the planted secret"
	// asNode makes the test binary a node. Its value is a life, in JSON.
	asNode = "LOWTIDE_TEST_AS_NODE"
	// perLife is how many commands a node writes each time that it runs.
	perLife = 20
)

// life is what a node's process does until it is killed.
type life struct {
	Dir string
	// Keys has the byte of the current key, and then those of the previous ones.
	Keys []byte
	// Backup is a file for the backup that it writes as soon as it runs.
	Backup string
	// Kept is how many plain copies are to stay.
	Kept int
}

func TestMain(m *testing.M) {
	spec, ok := os.LookupEnv(asNode)
	if !ok {
		os.Exit(m.Run())
	}
	var l life
	err := json.Unmarshal([]byte(spec), &l)
	if err == nil {
		err = l.run()
	}
	fmt.Fprintln(os.Stderr, "the node failed:", err)
	os.Exit(1)
}

func keyOf(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

func (l life) run() (err error) {
	var opts raftnode.Options
	if len(l.Keys) > 0 {
		var previous [][]byte
		for _, b := range l.Keys[1:] {
			previous = append(previous, keyOf(b))
		}
		opts.Keys, err = lowtide.StaticKeys(keyOf(l.Keys[0]), previous...)
		if err != nil {
			return err
		}
	}
	_, transport := raft.NewInmemTransport("a1")
	state := new(fsm)
	node, err := raftnode.Start(l.Dir, config(os.Stderr), state, transport, opts)
	if err != nil {
		return err
	}
	if l.Backup != "" {
		var backup bytes.Buffer
		if err := errors.Join(node.Backup(context.Background(), &backup), os.WriteFile(l.Backup, backup.Bytes(), 0o600)); err != nil {
			return err
		}
	}
	if err := errors.Join(write(node.Raft), node.Store.Set([]byte("app"), []byte(secret))); err != nil {
		return err
	}
	for l.Keys != nil && !l.settled(node.Store.Stats()) {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println(state.count())
	_, err = io.Copy(io.Discard, os.Stdin) // until the test ends, should it not kill this process
	return err
}

func (l life) settled(stats lowtide.Stats) bool {
	if l.Kept == 0 {
		return stats.Encrypted && !stats.Rekeying
	}
	return !stats.PlainFiles && stats.PlainSnapshots == 0 && stats.PlainCopies == l.Kept
}

func config(log io.Writer) *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.LogOutput, c.LogLevel = "n1", log, "trace"
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = 20*time.Millisecond, 20*time.Millisecond, 20*time.Millisecond
	return c
}

func write(r *raft.Raft) error {
	for r.State() != raft.Leader {
		time.Sleep(5 * time.Millisecond)
	}
	for range perLife {
		if err := r.Apply([]byte(secret), 0).Error(); err != nil {
			return err
		}
	}
	return nil
}

// plantInBolt leaves a node of raft-boltdb and raft's own snapshot store in dir.
func plantInBolt(t *testing.T, dir string) {
	store, err := realbolt.NewBoltStore(filepath.Join(dir, "raft.db"))
	require.NoError(t, err)
	snapshots, err := raft.NewFileSnapshotStore(dir, 2, io.Discard)
	require.NoError(t, err)
	_, transport := raft.NewInmemTransport("a1")
	r, err := raft.NewRaft(config(io.Discard), new(fsm), store, store, snapshots, transport)
	require.NoError(t, err)
	require.NoError(t, r.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "n1", Address: "a1"}}}).Error())
	require.NoError(t, errors.Join(write(r), r.Snapshot().Error(), write(r), r.Snapshot().Error(), write(r)))
	require.NoError(t, errors.Join(store.Set([]byte("old"), []byte(secret)), r.Shutdown().Error(), store.Close()))
}

// fsm keeps every command.
type fsm struct {
	mu    sync.Mutex
	state []byte
}

func (f *fsm) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return bytes.Count(f.state, []byte(secret))
}

func (f *fsm) Apply(entry *raft.Log) any {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = append(f.state, entry.Data...)
	return nil
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) { return snapshot(f.state), nil }

func (f *fsm) Restore(state io.ReadCloser) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state, err = io.ReadAll(state)
	return err
}

type snapshot []byte

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	_, err := sink.Write(s)
	return errors.Join(err, sink.Close())
}

func (snapshot) Release() {}
