package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	// The log is compacted to about this size, and the bare disk's file is as large.
	benchBytes = 8 << 20
	// The two take turns, so that a change in the disk's mood hits both.
	benchTurn = 25
	// benchPatience bounds one shape's time on a slow disk.
	benchPatience = 5 * time.Second
)

type benchResult struct {
	Entries    int     `json:"entries_per_batch"`
	EntryBytes int     `json:"entry_bytes"`
	Commits    int     `json:"commits"`
	BareDisk   latency `json:"floor"`
	Lowtide    latency `json:"lowtide"`
}

type latency struct {
	Median time.Duration `json:"median_ns"`
	P99    time.Duration `json:"p99_ns"`
}

func latencyOf(samples []time.Duration) latency {
	slices.Sort(samples)
	return latency{Median: samples[len(samples)/2], P99: samples[len(samples)*99/100]}
}

func (a *app) bench() *cobra.Command {
	most := uint64(1000)
	cmd := a.command("bench DIR", "Measure the bare disk, and lowtide's commit latency on it",
		`Measure the bare disk, and lowtide's commit latency on it. The bare disk is
one write and one flush of the same data on blocks written before, with no store.
It works in a temporary directory in DIR, and removes that afterwards.`,
		func(ctx context.Context, args []string) error {
			commits := int(min(most, math.MaxInt32/8)) // benchPatience ends it long before
			results := []benchResult{
				{Entries: 1, EntryBytes: 256}, {Entries: 1, EntryBytes: 4096},
				{Entries: 64, EntryBytes: 256}, {Entries: 64, EntryBytes: 4096},
			}
			for i := range results {
				progress := func(done int) { a.bar.stage("measuring")(int64(i*commits+done), int64(len(results)*commits)) }
				if err := results[i].measure(ctx, args[0], commits, progress); err != nil {
					return err
				}
			}
			r := struct {
				Dir     string        `json:"dir"`
				Results []benchResult `json:"results"`
			}{args[0], results}
			return a.report(r, func() { a.printBench(r.Dir, results) })
		})
	cmd.Flags().Var(countFlag(&most), "commits", "the most commits to time for each size of batch")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if most < 1 {
			return errors.New("--commits must be at least 1")
		}
		return nil
	}
	return cmd
}

func (r *benchResult) measure(ctx context.Context, parent string, commits int, progress func(done int)) (err error) {
	dir, err := os.MkdirTemp(parent, "lowtide-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	data := make([]byte, r.Entries*r.EntryBytes)
	_, _ = rand.Read(data) // documented never to fail

	bare, err := newBareDisk(filepath.Join(dir, "bare"), data, min(commits, benchBytes/len(data)))
	if err != nil {
		return err
	}
	defer bare.file.Close()
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{Logger: hclog.NewNullLogger()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	log := benchLog{store: store}
	for piece := range slices.Chunk(data, r.EntryBytes) {
		log.batch = append(log.batch, &raft.Log{Term: 1, Data: piece})
	}

	var bareTimes, storeTimes []time.Duration
	for start := time.Now(); r.Commits < commits && time.Since(start) < benchPatience; {
		n := min(benchTurn, commits-r.Commits)
		err := errors.Join(ctx.Err(), sample(&bareTimes, n, bare.commit), sample(&storeTimes, n, log.commit), log.compact())
		if err != nil {
			return err
		}
		r.Commits += n
		progress(r.Commits)
	}
	r.BareDisk, r.Lowtide = latencyOf(bareTimes), latencyOf(storeTimes)
	return nil
}

func sample(times *[]time.Duration, n int, commit func() error) error {
	for range n {
		start := time.Now()
		if err := commit(); err != nil {
			return err
		}
		*times = append(*times, time.Since(start))
	}
	return nil
}

const flushBare vfs.Flush = "bare disk"

// bareDisk is the disk with no store on top: a ring of blocks that were written before.
type bareDisk struct {
	file     vfs.File
	data     []byte
	at, size int64
}

func newBareDisk(path string, data []byte, batches int) (*bareDisk, error) {
	file, err := disk.Open(path, vfs.Create)
	if err != nil {
		return nil, err
	}
	// The cache sizes its pages by the first write, and a small write to a large
	// page is slower. So the blocks are laid down no faster than they are reused.
	f := &bareDisk{file: file, data: data}
	const block = 4096
	step := int64((len(data) + block - 1) / block * block)
	for ; f.size < int64(batches*len(data)) && err == nil; f.size += step {
		err = vfs.Zero(file, f.size, f.size+step)
	}
	if err := errors.Join(err, file.Sync(flushBare)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

func (f *bareDisk) commit() error {
	if f.at+int64(len(f.data)) > f.size {
		f.at = 0
	}
	n, err := f.file.WriteAt(f.data, f.at)
	f.at += int64(n)
	if err != nil {
		return err
	}
	return f.file.Sync(flushBare)
}

// benchLog appends and compacts as raft does.
type benchLog struct {
	store *lowtide.Store
	batch []*raft.Log
	last  uint64
}

func (l *benchLog) commit() error {
	for _, entry := range l.batch {
		l.last++
		entry.Index = l.last
	}
	return l.store.StoreLogs(l.batch)
}

func (l *benchLog) compact() error {
	if trailing := uint64(benchBytes / len(l.batch[0].Data)); l.last > trailing {
		return l.store.DeleteRange(0, l.last-trailing)
	}
	return nil
}

func (a *app) printBench(dir string, results []benchResult) {
	micros := func(d time.Duration) string { return fmt.Sprintf("%d µs", d.Microseconds()) }
	a.printf("One durable commit in %s\n\n", name(dir))
	rows := [][]string{{"BATCH", "BARE DISK", "p99", "LOWTIDE", "p99", "RATIO", "COMMITS"}}
	for _, r := range results {
		rows = append(rows, []string{
			fmt.Sprintf("%d x %s", r.Entries, byteSize(int64(r.EntryBytes))),
			micros(r.BareDisk.Median), micros(r.BareDisk.P99), micros(r.Lowtide.Median), micros(r.Lowtide.P99),
			fmt.Sprintf("%.2fx", float64(r.Lowtide.Median)/float64(max(1, r.BareDisk.Median))), fmt.Sprint(r.Commits),
		})
	}
	a.table("", rows)
	a.printf("\nBARE DISK and LOWTIDE are medians. The bare disk is one write and one flush, with no store.\n")
}
