package main

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/vfs"
)

var benchCommand = command{
	use: "bench DIR", flags: "commits", run: (*app).bench,
	short: "Measure the bare disk, and lowtide's commit latency on it",
	long: `Measure the bare disk, and lowtide's commit latency on it. The bare disk is
one write and one flush of the same data on blocks written before, with no store.
It works in a temporary directory in DIR, and removes that afterwards.`,
}

const (
	// The log is compacted to about this size, and the bare disk's file is as large.
	benchBytes = 8 << 20
	// The two take turns, so that a change in the disk's mood hits both.
	benchTurn = 25
	// benchPatience bounds one shape's time on a slow disk.
	benchPatience = 5 * time.Second

	flushBare vfs.Flush = "bare disk"
)

type benchReport struct {
	Dir     string        `json:"dir"`
	Results []benchResult `json:"results"`
}

type benchResult struct {
	Entries    int64   `json:"entries_per_batch"`
	EntryBytes int64   `json:"entry_bytes"`
	Commits    int64   `json:"commits"`
	BareDisk   latency `json:"floor"`
	Lowtide    latency `json:"lowtide"`
}

type latency struct {
	Median time.Duration `json:"median_ns"`
	P99    time.Duration `json:"p99_ns"`
}

const benchText = `
{{define "latency"}}{{.Median.Microseconds}} µs\t{{.P99.Microseconds}} µs{{end}}
One durable commit in {{name .Dir}}

BATCH\tBARE DISK\tp99\tLOWTIDE\tp99\tRATIO\tCOMMITS
{{range .Results}}{{.Entries}} x {{size .EntryBytes}}\t{{template "latency" .BareDisk}}\t{{template "latency" .Lowtide}}\t
  {{- printf "%.2fx" .Ratio}}\t{{.Commits}}
{{end}}

BARE DISK and LOWTIDE are medians. The bare disk is one write and one flush, with no store.`

// Ratio compares the medians.
func (r benchResult) Ratio() float64 {
	return float64(r.Lowtide.Median) / float64(max(1, r.BareDisk.Median))
}

func (a *app) bench(ctx context.Context) error {
	commits := int64(min(a.commits, math.MaxInt32)) // benchPatience ends it long before
	r := benchReport{a.args[0], []benchResult{
		{Entries: 1, EntryBytes: 256}, {Entries: 1, EntryBytes: 4096},
		{Entries: 64, EntryBytes: 256}, {Entries: 64, EntryBytes: 4096},
	}}
	for i := range r.Results {
		progress := func(done int64) { a.bar.stage("measuring")(int64(i)*commits+done, int64(len(r.Results))*commits) }
		if err := r.Results[i].measure(ctx, r.Dir, commits, progress); err != nil {
			return err
		}
	}
	return a.report(benchText, r)
}

func (r *benchResult) measure(ctx context.Context, parent string, commits int64, progress func(done int64)) (err error) {
	dir, err := os.MkdirTemp(parent, "lowtide-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	size := r.Entries * r.EntryBytes
	data := make([]byte, size)
	_, _ = rand.Read(data) // documented never to fail

	// The bare disk is a ring of blocks that were written before.
	ring, err := disk.Open(filepath.Join(dir, "bare"), vfs.Create)
	if err != nil {
		return err
	}
	defer ring.Close()
	slots := min(commits, benchBytes/size)
	if err := layDown(ring, size, slots); err != nil {
		return err
	}
	bare := stopwatch{commit: func(n int64) error {
		_, err := ring.WriteAt(data, n%slots*size)
		return errors.Join(err, ring.Sync(flushBare))
	}}

	// The store appends and compacts as under raft.
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{Logger: hclog.NewNullLogger()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	var batch []*raft.Log
	for piece := range slices.Chunk(data, int(r.EntryBytes)) {
		batch = append(batch, &raft.Log{Term: 1, Data: piece})
	}
	log := stopwatch{commit: func(n int64) error {
		for i, entry := range batch {
			entry.Index = uint64(n*r.Entries) + uint64(i) + 1
		}
		return store.StoreLogs(batch)
	}}

	for start := time.Now(); err == nil && r.Commits < commits && time.Since(start) < benchPatience; {
		r.Commits = min(r.Commits+benchTurn, commits)
		err = errors.Join(ctx.Err(), bare.runTo(r.Commits), log.runTo(r.Commits))
		old := (r.Commits - slots) * r.Entries
		if err == nil && old > 0 {
			err = store.DeleteRange(0, uint64(old))
		}
		progress(r.Commits)
	}
	r.BareDisk, r.Lowtide = bare.latency(), log.latency()
	return err
}

// layDown writes the blocks of a ring. The cache sizes its pages by the first write, and a
// small write to a large page is slower. So they are laid down no faster than they are reused.
func layDown(ring vfs.File, size, slots int64) error {
	const block = 4096
	step := (size + block - 1) / block * block
	for at := int64(0); at < slots*size; at += step {
		if err := vfs.Zero(ring, at, at+step); err != nil {
			return err
		}
	}
	return ring.Sync(flushBare)
}

// stopwatch times commits, which it numbers from zero.
type stopwatch struct {
	commit func(n int64) error
	times  []time.Duration
}

func (s *stopwatch) runTo(commits int64) (err error) {
	for n := int64(len(s.times)); n < commits && err == nil; n++ {
		start := time.Now()
		err = s.commit(n)
		s.times = append(s.times, time.Since(start))
	}
	return err
}

func (s *stopwatch) latency() latency {
	slices.Sort(s.times)
	return latency{Median: s.times[len(s.times)/2], P99: s.times[len(s.times)*99/100]}
}
