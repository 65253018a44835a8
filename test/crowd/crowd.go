// Package crowd crashes a store while many goroutines use it.
//
// A run opens a store on a simulated disk, with its real background work. Writers
// append, overwrite and truncate, while others compact, vote, set a key, move a
// hold, flush, purge and read. A ledger records when each call began and ended.
// At random file operations, and as calls return, the run takes an image: the
// disk as a power cut or a crash of the process would leave it. Afterwards it
// recovers a store from each image and checks it against the ledger.
//
// The seed picks the options and every random choice, but the Go scheduler picks
// the order of the calls. So a seed that has failed may need many runs to fail
// again. Package sim has one goroutine, and replays exactly.
package crowd

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	path = "raft.db"
	// blocksPerRun is enough to fill about ten segments.
	blocksPerRun = 80
	// An image is taken at one in so many file operations. It is likelier just
	// after a call has made a promise.
	imageEvery = 40
	maxImages  = 100
)

// Result counts what a run did.
type Result struct {
	Calls     int
	Images    int
	PowerCuts int // images left by a power cut
	Crowded   int // images taken while several calls were in flight
	Damaged   int // images with a byte flipped too
	Failures  int // runs that a failed flush ended
}

// Add adds the counts of another run.
func (r *Result) Add(other Result) {
	r.Calls += other.Calls
	r.Images += other.Images
	r.PowerCuts += other.PowerCuts
	r.Crowded += other.Crowded
	r.Damaged += other.Damaged
	r.Failures += other.Failures
}

// image is the disk as a crash at some time of the ledger would leave it.
type image struct {
	disk     *simdisk.Disk
	time     int
	powerCut bool
}

// run is one store, and the crowd around it.
type run struct {
	opts    lowtide.Options
	writers int
	// With opts.Keys, the store first takes some blocks under earlier, which may be nil. The crowd
	// then works beside the encryption of those.
	earlier lowtide.KeyWrapper
	disk    *simdisk.Disk
	store   *storetest.Store

	flushesLeft atomic.Int64 // the flush of the log that brings this to zero fails
	flushFailed atomic.Bool
	done        atomic.Bool // a writer has stopped, and so should the rest

	mu sync.Mutex // guards what follows; never held across a call of the store
	ledger
	rng        *rand.Rand
	images     []image
	drawn      int // images, kept or not
	violations []error
}

// Run runs the crowd of one seed, and returns what it found wrong. If wrap is not
// nil, the store writes through what it returns, which lets a test plant a fault.
func Run(seed uint64, wrap func(vfs.File) vfs.File) (Result, error) {
	r := newRun(seed)
	err := r.work(wrap)
	result := Result{Calls: len(r.calls)}
	if r.flushFailed.Load() {
		result.Failures++
	}
	for i := 0; i < len(r.images) && err == nil; i++ {
		err = r.check(r.images[i], &result)
	}
	if err != nil {
		err = fmt.Errorf("seed %d, with %d writers and sync policy %d: %w", seed, r.writers, r.opts.Sync, err)
	}
	return result, err
}

func newRun(seed uint64) *run {
	rng := rand.New(rand.NewPCG(seed, 0))
	r := &run{rng: rng, disk: simdisk.New(), writers: []int{1, 3, 5}[rng.IntN(3)]}
	r.opts = lowtide.Options{
		SegmentSize:  64 << 10,
		Sync:         []lowtide.SyncPolicy{lowtide.SyncAlways, lowtide.SyncPeriodic, lowtide.SyncAlways, lowtide.SyncNever}[seed%4],
		SyncInterval: time.Millisecond,
		WriteMode:    []lowtide.WriteMode{lowtide.WriteSyscall, lowtide.WriteMmap}[rng.IntN(2)],
		Retention: lowtide.Retention{
			Snapshots: raft.NewInmemSnapshotStore(), CheckInterval: time.Millisecond, Erase: rng.IntN(3) == 0,
		},
	}
	r.disk.SetStrict(rng.IntN(2) == 0)
	if rng.IntN(3) == 0 {
		r.flushesLeft.Store(1 + rng.Int64N(blocksPerRun))
	}
	if seed%3 == 2 {
		first, second := make([]byte, 32), bytes.Repeat([]byte{1}, 32)
		r.opts.Keys, _ = lowtide.StaticKeys(second, first) // their length is right
		if seed%2 == 1 {
			r.earlier, _ = lowtide.StaticKeys(first)
		}
	}
	return r
}

// open opens the store that the crowd works on.
func (r *run) open(wrap func(vfs.File) vfs.File) (err error) {
	env := storetest.Env{FS: slowDisk{r.disk, r, wrap}, Halt: storetest.Halt}
	if r.opts.Keys != nil {
		flushes := r.flushesLeft.Swap(0) // none fails before the crowd comes
		defer r.flushesLeft.Store(flushes)
		opts := r.opts
		opts.Keys = r.earlier
		r.store, err = storetest.Open(path, opts, env)
		if err != nil {
			return err
		}
		r.moveHold()
		r.set(1)
		for range blocksPerRun / 3 {
			r.writeBlock()
		}
		r.do(r.begin(&r.syncs), "Close", r.close)
	}
	r.store, err = storetest.Open(path, r.opts, env)
	return err
}

// work runs the crowd until the writers are done or the store has failed.
func (r *run) work(wrap func(vfs.File) vfs.File) error {
	r.disk.SetHook(r.beforeOperation)
	if err := r.open(wrap); err != nil {
		return err
	}
	r.moveHold()

	var crowd sync.WaitGroup
	for range r.writers {
		crowd.Go(func() {
			for r.writeBlock() {
			}
			r.done.Store(true)
		})
	}
	// The pauses set how often each call comes, beside those of the writers.
	for _, worker := range []struct {
		call  func()
		pause int
	}{
		{r.read, 2}, {r.compact, 40}, {r.moveHold, 60}, {r.sync, 40}, {r.purge, 150},
		{func() { r.set(0) }, 20}, {func() { r.set(1) }, 60},
	} {
		crowd.Go(func() {
			for !r.done.Load() {
				worker.call()
				r.dawdle(worker.pause)
			}
		})
	}
	crowd.Wait()

	r.readAll()
	r.do(r.begin(&r.syncs), "Close", r.close)
	r.mu.Lock()
	r.images = append(r.images, r.imageLocked())
	r.mu.Unlock()
	if open := r.disk.Handles(); open > 0 {
		r.report(fmt.Errorf("%d files are open after Close", open))
	}
	return errors.Join(r.violations...)
}

// close is Close as a flush, which it is only if the store has not failed.
func (r *run) close() error { return errors.Join(r.store.Close(), r.store.Err()) }

func (r *run) report(violation error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.violations = append(r.violations, violation)
	r.done.Store(true)
}

// pick returns a random number below n.
func (r *run) pick(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rng.IntN(n)
}

// dawdle lets the other goroutines run, up to so many times. A sleep would be
// far longer than anything that a store does on a simulated disk.
func (r *run) dawdle(most int) {
	for range r.pick(most + 1) {
		runtime.Gosched()
	}
}

// takeImage takes an image one time in so many. Once there are enough, it keeps
// an even sample of them.
func (r *run) takeImage(oneIn int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.rng.IntN(oneIn) > 0 {
		return
	}
	if r.drawn++; len(r.images) < maxImages {
		r.images = append(r.images, r.imageLocked())
	} else if i := r.rng.IntN(r.drawn); i < maxImages {
		r.images[i] = r.imageLocked()
	}
}

// imageLocked copies the disk. The lock keeps any call from beginning or ending
// meanwhile.
func (r *run) imageLocked() image {
	if r.rng.IntN(5) == 0 {
		return image{disk: r.disk.Crash(), time: r.tick()}
	}
	return image{disk: r.disk.PowerCut(r.rng.Uint64()), time: r.tick(), powerCut: true}
}
