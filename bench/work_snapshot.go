package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

func init() { register("snapshot", 67, onlyLowtide(snapshots)) }

const (
	raftFilesName  = "raft's store"
	compressedName = "compressed"
	sealedName     = "sealed"
	bothName       = "compressed and sealed"

	// snapshotPiece is how much a state machine writes or reads at once: what io.Copy
	// does, with which raft installs a snapshot.
	snapshotPiece = 32 * kib
)

func snapshots(e *env) error {
	size := e.size(128 * mib)
	t := e.table("Snapshots", fmt.Sprintf("Package snapstore with no option and with each, against raft.FileSnapshotStore, on %s MiB of state "+
		"in pieces of 32 KiB. Writing runs from Create to Close, and so removes the snapshot before. "+
		"Restoring is Open and a read to the end.", count(size/mib)),
		lowtideName, compressedName, sealedName, bothName, raftFilesName)
	if err := e.scoped(func() error { return e.snapshotsOf(t, "JSON-like", jsonLikeState(size), true) }); err != nil {
		return err
	}
	return e.scoped(func() error { return e.snapshotsOf(t, "random", randomState(size), false) })
}

// jsonLikeState resembles a service catalogue: fixed keys, words from short lists,
// counters, and a random ID in each record.
func jsonLikeState(size int) []byte {
	r := rand.New(rand.NewPCG(1, 2))
	services := []string{"web", "api", "billing", "search", "cache", "mail", "auth", "queue"}
	statuses := []string{"passing", "passing", "passing", "warning", "critical"}
	state := make([]byte, 0, size+kib)
	for i := 0; len(state) < size; i++ {
		state = fmt.Appendf(state, `{"ID":"%016x","Node":"node-%d","Service":%q,"Address":"10.0.%d.%d","Port":%d,`+
			`"Status":%q,"Meta":{"version":"1.%d","zone":"eu-west-%d"},"CreateIndex":%d,"ModifyIndex":%d}`+"\n",
			r.Uint64(), r.IntN(5000), services[r.IntN(len(services))], r.IntN(256), r.IntN(256), 8000+r.IntN(100),
			statuses[r.IntN(len(statuses))], r.IntN(20), 1+r.IntN(3), i, i+r.IntN(1000))
	}
	return state[:size]
}

func randomState(size int) []byte {
	state := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(state) // it never fails
	return state
}

// A snapshotter is a snapshot store that keeps one snapshot.
type snapshotter struct {
	raft.SnapshotStore
	name, dir string
	index     uint64
	id        string
}

func (e *env) newSnapshotters() ([]*snapshotter, error) {
	keys, err := lowtide.StaticKeys(randomState(32))
	if err != nil {
		return nil, err
	}
	files := &snapshotter{name: raftFilesName, dir: e.path()}
	files.SnapshotStore, err = raft.NewFileSnapshotStoreWithLogger(files.dir, 1, hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}
	all := []*snapshotter{files}
	for _, variant := range []struct {
		name string
		opts snapstore.Options
	}{
		{lowtideName, snapstore.Options{Retain: 1}},
		{compressedName, snapstore.Options{Retain: 1, Compress: true}},
		{sealedName, snapstore.Options{Retain: 1, Keys: keys}},
		{bothName, snapstore.Options{Retain: 1, Compress: true, Keys: keys}},
	} {
		dir := e.path()
		store, err := snapstore.Open(dir, variant.opts)
		if err != nil {
			return nil, err
		}
		e.atEnd(store.Close)
		all = append(all, &snapshotter{SnapshotStore: store, name: variant.name, dir: dir})
	}
	return all, nil
}

func (s *snapshotter) write(state []byte) error {
	s.index++
	sink, err := s.Create(1, s.index, 1, raft.Configuration{}, 1, nil)
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(state, snapshotPiece) {
		if _, err := sink.Write(piece); err != nil {
			return errors.Join(err, sink.Cancel())
		}
	}
	s.id = sink.ID()
	return sink.Close()
}

func (s *snapshotter) restore(state []byte) error {
	_, reader, err := s.Open(s.id)
	if err != nil {
		return err
	}
	defer reader.Close()
	buffer := make([]byte, snapshotPiece)
	for piece := range slices.Chunk(state, snapshotPiece) {
		if _, err := io.ReadFull(reader, buffer[:len(piece)]); err != nil {
			return err
		}
		if !bytes.Equal(buffer[:len(piece)], piece) {
			return errors.New("the state is not what was stored")
		}
	}
	return nil
}

func (e *env) snapshotsOf(t *table, kind string, state []byte, compresses bool) error {
	stores, err := e.newSnapshotters()
	if err != nil {
		return err
	}
	type phase struct {
		name    string
		call    func(*snapshotter, []byte) error
		prepare func(dir string) error
	}
	asItIs := func(string) error { return nil }
	phases := []phase{{"write", (*snapshotter).write, asItIs}, {"restore, warm cache", (*snapshotter).restore, asItIs}}
	if canEvict {
		phases = append(phases, phase{"restore, cold cache", (*snapshotter).restore, func(dir string) error {
			return eachFile(dir, func(path string, _ int64) error { return evict(path) })
		}})
	}
	for _, p := range phases {
		var contenders []contender
		for _, store := range stores {
			contenders = append(contenders, contender{
				name:    store.name,
				prepare: func() error { return p.prepare(store.dir) },
				turn:    func(s *sample) error { return s.time(func() error { return p.call(store, state) }) },
			})
		}
		ss, err := e.interleave(e.size(3), contenders)
		if err != nil {
			return err
		}
		median, label := ss.figures((*sample).median).scaled(1e-3), kind+", "+p.name
		r := t.add(label+", median, ms", median)
		if compresses {
			r.onPage("%s, ms", p.name)
		}
		t.atLeast(must, label+", no option vs "+raftFilesName, median.over(raftFilesName), parity)
		if compresses {
			t.atLeast(goal, label+", compressed vs "+raftFilesName, median.get(raftFilesName)/median.get(compressedName), 1)
		}
	}

	space := figures{}
	for _, store := range stores {
		used, err := diskUse(store.dir)
		if err != nil {
			return err
		}
		space[store.name] = float64(used) / mib
	}
	used := t.add(kind+", on the disk, MiB", space)
	if compresses {
		used.onPage("size, MiB")
		t.atMost(must, kind+", compressed, as a share of the space in "+raftFilesName, 100*space[compressedName]/space[raftFilesName], 33.3, "%")
	}
	return nil
}
