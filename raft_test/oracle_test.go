package conformance

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lowtide/lowtide"
)

// TestMain makes the property test repeatable. Flags override these defaults,
// so a long run on new seeds is
//
//	go test ./raft_test -run RaftBoltDB -rapid.seed=0 -rapid.checks=5000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "30", "rapid.steps": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestAnswersAsRaftBoltDBDoes(t *testing.T) {
	root := t.TempDir()
	mostSegments := 0
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		require.NoError(t, err)
		defer os.RemoveAll(dir)

		p := &pair{dir: dir, written: map[uint64]bool{}}
		p.open(t)
		defer p.close(t)
		t.Repeat(map[string]func(*rapid.T){
			"append":      p.append,
			"append more": p.append, // twice as likely, so that the log grows
			"scatter":     p.scatter,
			"compact":     p.compact,
			"truncate":    p.truncate,
			"delete":      p.delete,
			"set":         p.set,
			"purge":       func(t *rapid.T) { require.NoError(t, p.tide.Purge(t.Context())) },
			"reopen":      func(t *rapid.T) { p.close(t); p.open(t) },
			"": func(t *rapid.T) {
				p.compare(t)
				mostSegments = max(mostSegments, p.tide.Stats().Segments)
			},
		})
		require.NoError(t, p.tide.Verify(t.Context()))
	})
	require.Greater(t, mostSegments, 2, "the calls must make the store roll")
}

// plainKeys lacks the term, with which the log would be raft's and no longer a plain map.
var plainKeys = slices.DeleteFunc(slices.Clone(stableKeys), func(key string) bool { return key == "CurrentTerm" })

// pair is a lowtide store and a raft-boltdb store that get the same calls.
type pair struct {
	dir         string
	tide        *lowtide.Store
	bolt        store
	first, last uint64
	written     map[uint64]bool // every index ever stored
}

// open draws new options each time, since they may change between opens.
func (p *pair) open(t *rapid.T) {
	v := variants[rapid.IntRange(0, len(variants)-1).Draw(t, "variant")]
	tide, err := lowtide.Open(filepath.Join(p.dir, "lowtide"), lowtide.Options{
		WriteMode:    v.mode,
		Sync:         v.sync,
		SegmentSize:  rapid.SampledFrom([]int64{smallSegment, 2 * smallSegment}).Draw(t, "segment size"),
		Spares:       rapid.IntRange(-1, 1).Draw(t, "spares"),
		VerifyOnOpen: rapid.Bool().Draw(t, "verify"),
	})
	require.NoError(t, err)
	p.tide = tide
	p.bolt, err = openBolt(filepath.Join(p.dir, "bolt"))
	require.NoError(t, err)
}

func (p *pair) close(t *rapid.T) {
	require.NoError(t, p.tide.Close())
	require.NoError(t, p.bolt.Close())
}

// both makes a call that must succeed on each store.
func (p *pair) both(t *rapid.T, call step) {
	require.NoError(t, call(p.bolt), "raft-boltdb")
	require.NoError(t, call(p.tide), "lowtide")
}

// index draws mostly from in and around the log, and sometimes an extreme.
func (p *pair) index(t *rapid.T) uint64 {
	offset := rapid.Uint64Range(0, 40).Draw(t, "offset")
	return rapid.SampledFrom([]uint64{
		p.last - offset, p.first + offset, p.last + offset, p.first - min(p.first, offset),
		p.first + (p.last-p.first)/2, offset, 1<<32 - 20 + offset, maxIndex - offset,
	}).Draw(t, "index")
}

var payloads = rapid.Custom(func(t *rapid.T) []byte {
	size := rapid.SampledFrom([]int{100, 1500, -1, 0, 1, 7, 4096, 9000, 300, 20}).Draw(t, "size")
	if size < 0 {
		return nil
	}
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "content")}).Read(data) // never fails
	return data
})

func (p *pair) storeLogs(t *rapid.T, indexes []uint64) {
	var batch []*raft.Log
	for _, index := range indexes {
		e := &raft.Log{
			Index:      index,
			Term:       rapid.Uint64().Draw(t, "term"),
			Type:       raft.LogType(rapid.Byte().Draw(t, "type")),
			Data:       payloads.Draw(t, "data"),
			Extensions: payloads.Draw(t, "extensions"),
		}
		switch e.Type {
		case raft.LogConfiguration, raft.LogAddPeerDeprecated, raft.LogRemovePeerDeprecated:
			e.Data = append([]byte{0xc1}, e.Data...) // one that decodes would make the log raft's
		default:
		}
		if rapid.Bool().Draw(t, "timed") {
			e.AppendedAt = time.Unix(rapid.Int64Range(-1<<40, 1<<40).Draw(t, "s"), rapid.Int64Range(0, 1e9-1).Draw(t, "ns"))
		}
		batch = append(batch, e)
		p.written[index] = true
	}
	p.both(t, put(batch))
}

func (p *pair) append(t *rapid.T) {
	var indexes []uint64
	for n := range rapid.SampledFrom([]uint64{8, 1, 3, 20, 0, 40}).Draw(t, "entries") {
		indexes = append(indexes, p.last+1+n)
	}
	p.storeLogs(t, indexes)
}

// scatter stores short runs anywhere, for gaps, overwrites and duplicates.
func (p *pair) scatter(t *rapid.T) {
	var indexes []uint64
	for range rapid.IntRange(1, 3).Draw(t, "runs") {
		start := p.index(t)
		for n := range rapid.Uint64Range(1, 5).Draw(t, "entries") {
			indexes = append(indexes, start+n)
		}
	}
	p.storeLogs(t, indexes)
}

func (p *pair) compact(t *rapid.T)  { p.both(t, del(p.first, p.index(t))) }
func (p *pair) truncate(t *rapid.T) { p.both(t, del(p.index(t), p.last)) }
func (p *pair) delete(t *rapid.T)   { p.both(t, del(p.index(t), p.index(t))) }

func (p *pair) set(t *rapid.T) {
	key := []byte(rapid.SampledFrom(plainKeys).Draw(t, "key"))
	if string(key) == "LastVoteTerm" { // lowtide empties the candidate until raft has set the next
		defer p.both(t, func(s store) error { return s.Set([]byte("LastVoteCand"), []byte("next")) })
	}
	if rapid.Bool().Draw(t, "uint64") {
		n := rapid.Uint64().Draw(t, "value")
		p.both(t, func(s store) error { return s.SetUint64(key, n) })
		return
	}
	value := payloads.Draw(t, "value")
	p.both(t, func(s store) error { return s.Set(key, value) })
}

// compare asks both stores everything that could differ.
func (p *pair) compare(t *rapid.T) {
	p.first = agree(t, p, "FirstIndex", store.FirstIndex)
	p.last = agree(t, p, "LastIndex", store.LastIndex)

	var live uint64
	for _, index := range slices.Sorted(maps.Keys(p.written)) {
		var want, got raft.Log
		wantErr := p.bolt.GetLog(index, &want)
		require.Equal(t, wantErr, p.tide.GetLog(index, &got), "entry %d", index)
		if wantErr == nil {
			require.Equal(t, inUTC(want), inUTC(got))
			live++
		}
	}
	require.Equal(t, live, p.tide.Stats().Entries, "entries in Stats")

	for _, key := range stableKeys {
		value := agree(t, p, key, func(s store) (string, error) {
			value, err := s.Get([]byte(key))
			return string(value), err
		})
		if len(value) == 8 { // raft-boltdb panics on a shorter one
			agree(t, p, key, func(s store) (uint64, error) { return s.GetUint64([]byte(key)) })
		}
	}
}

// agree requires the same value and the same error text from both stores.
func agree[T comparable](t *rapid.T, p *pair, what string, ask func(store) (T, error)) T {
	want, wantErr := ask(p.bolt)
	got, err := ask(p.tide)
	if wantErr == nil {
		require.NoError(t, err, what)
	} else {
		require.EqualError(t, err, wantErr.Error(), what)
	}
	require.Equal(t, want, got, what)
	return got
}
