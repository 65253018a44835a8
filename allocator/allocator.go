// Package allocator prepares, warms and recycles files ahead of the writer.
//
// A flush is fastest on blocks that were written before, because the file
// system then has nothing of its own to record. So the allocator keeps spares:
// files of dead segments, or else files that it fills with zeros while the disk
// has time. An append never waits for one. It also holds back two reserves, so
// that a deletion never needs new space.
//
// The working lock comes before mu, and only the former is held across I/O.
//
// It is a part of lowtide, not an API: other modules cannot construct it.
package allocator

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Config is what an allocator keeps for life.
type Config struct {
	FS     vfs.FS
	Dir    string
	Mode   vfs.Mode // how the writer opens files
	Lock   bool     // mlock the spares
	Logger hclog.Logger
	Now    func() time.Time
}

// Limits may change at any time.
type Limits struct {
	Size   int64 // of the largest regular file
	Spares int
	Erase  bool // a file with residue is removed, not recycled
}

// File is a file that no segment uses. Its name is durable.
type File struct {
	Number format.FileNumber
	Size   int64
	// Residue is true when the file may hold bytes of old entries.
	Residue bool
	// Fresh is true when its blocks are only reserved, not written.
	Fresh bool
	// Handle is open for writing in a file that is handed out.
	Handle vfs.File

	// stuck is true once the file could not be removed. It is never used again.
	stuck bool
}

// Allocator owns the files of one store that hold no segment.
type Allocator struct {
	config Config
	worker *vfs.Task
	closed atomic.Bool
	missed atomic.Uint64
	// removed is set while the removal of some file may be unflushed.
	removed atomic.Bool
	// reservesFlushed belongs to the calls that concern reserves.
	reservesFlushed bool

	// working is held while a file is out of the list to be prepared or removed.
	working sync.Mutex

	mu       sync.Mutex
	limits   Limits
	sizer    sizer
	noReuse  bool // as Limits.Erase, for a while
	spares   []File
	outBytes int64 // the size of the file that is out of the list
	wanted   bool  // the writer will soon need a spare
	last     format.FileNumber
	reserves [2]int64 // their sizes
}

// New returns an allocator that adopts the files in unused. Numbers up to last
// are taken. It does no I/O.
func New(config Config, limits Limits, unused []File, last format.FileNumber) *Allocator {
	a := &Allocator{config: config, limits: limits, sizer: sizer{target: MinSize}, last: max(last, format.SecondReserve)}
	a.worker = vfs.NewTask(a.Work)
	for _, f := range unused {
		if f.Number.IsReserve() {
			a.reserves[f.Number-format.FirstReserve] = f.Size
		} else {
			a.spares = append(a.spares, File{Number: f.Number, Size: f.Size, Residue: true})
		}
	}
	return a
}

// Start has Work run in the background from now on, whenever there is some.
func (a *Allocator) Start() { a.worker.Start() }

// SetLimits changes the limits. Trim removes the spares that they rule out.
func (a *Allocator) SetLimits(limits Limits) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.limits = limits
}

// StopRecycling has the effect of Limits.Erase while it is on, whatever the limits.
func (a *Allocator) StopRecycling(on bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.noReuse = on
}

// Resize makes size the usual size of a file, until the pace of Take changes it.
func (a *Allocator) Resize(size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sizer, a.wanted = sizer{target: size}, false
}

// Take hands out a file of at least need bytes: a spare if one is ready, and
// otherwise a file whose blocks are only reserved.
func (a *Allocator) Take(need int64, log Log) (File, error) {
	a.mu.Lock()
	a.sizer.taken(a.config.Now(), need, log, a.limits.Size)
	need = max(MinSize, format.RoundUp(need, format.BlockSize))
	size := max(need, a.sizer.size(a.limits.Size))
	spare, ok := a.takeAtLocked(slices.IndexFunc(a.spares, func(f File) bool { return f.Size >= need && a.suitsLocked(f) }))
	a.wanted = false
	a.mu.Unlock()
	if ok {
		a.worker.Kick() // to warm the next
		f, err := a.open(spare)
		if err == nil {
			return f, nil
		}
		a.config.Logger.Debug("a spare segment could not be used", "error", err)
	}

	f, err := a.improvise(size)
	if errors.Is(err, vfs.ErrNoSpace) {
		return a.scrape(need)
	}
	return f, err
}

// improvise makes a file on the spot.
func (a *Allocator) improvise(size int64) (File, error) {
	f, err := a.create(size)
	f.Fresh = err == nil
	if f.Fresh {
		a.missed.Add(1)
	}
	return f, err
}

// scrape finds need bytes on a full disk: any spare that is large enough, or
// the room that the others take.
func (a *Allocator) scrape(need int64) (File, error) {
	a.working.Lock()
	a.mu.Lock()
	a.sizer = sizer{target: MinSize}
	spare, ok := a.takeAtLocked(slices.IndexFunc(a.spares, func(f File) bool { return f.Size >= need && !f.stuck }))
	a.mu.Unlock()
	a.working.Unlock()
	if ok {
		return a.open(spare)
	}
	_, _ = a.Trim(true, func(int64) bool { return true }) // the next pass reports what stays
	return a.improvise(need)
}

// Release takes back a file that no segment uses any more, unopened.
func (a *Allocator) Release(number format.FileNumber, size int64) {
	if number.IsReserve() {
		return
	}
	a.mu.Lock()
	a.spares = append(a.spares, File{Number: number, Size: size, Residue: true})
	a.mu.Unlock()
	a.worker.Kick()
}

// Trim removes the spares that are surplus, or all of them, for as long as
// allow agrees. It returns the bytes freed. A file that cannot be removed does not
// stop it: the error names each, and the next call tries them again.
func (a *Allocator) Trim(all bool, allow func(bytes int64) bool) (freed int64, err error) {
	a.working.Lock()
	defer a.working.Unlock()
	tried := map[format.FileNumber]bool{}
	for !a.closed.Load() {
		f, ok := a.checkOut(func() int { return a.surplusLocked(all, tried) })
		if !ok {
			break
		}
		// A file that stays uses up no pace, or it could keep the others waiting.
		if !f.stuck && !allow(f.Size) {
			a.checkIn(f)
			break
		}
		if refusal := a.remove(&f); refusal != nil {
			f.stuck, tried[f.Number] = true, true
			err = errors.Join(err, refusal)
			a.checkIn(f)
			continue
		}
		a.checkIn()
		freed += f.Size
	}
	return freed, err
}

// FlushRemovals makes sure that no file removed so far can come back.
func (a *Allocator) FlushRemovals() error {
	if !a.removed.Swap(false) {
		return nil
	}
	err := a.config.FS.SyncDir(a.config.Dir, format.FlushErase)
	if err != nil {
		a.removed.Store(true)
	}
	return err
}

// surplusLocked returns the position of a spare that is not worth keeping, or -1. It
// passes over those that were tried.
func (a *Allocator) surplusLocked(all bool, tried map[format.FileNumber]bool) int {
	unfit := slices.IndexFunc(a.spares, func(f File) bool { return !tried[f.Number] && (all || !a.suitsLocked(f)) })
	if unfit >= 0 {
		return unfit
	}
	// Raft frees segments in bursts. A busy store keeps a whole burst, or it
	// would remove files now and fill new ones a moment later.
	keep := a.limits.Spares
	if a.sizer.busy(a.config.Now(), a.limits.Size) {
		keep *= 2
	}
	if len(a.spares)-len(tried) <= keep {
		return -1
	}
	last := len(a.spares) - 1
	for tried[a.spares[last].Number] {
		last--
	}
	return last
}

// suitsLocked reports whether f is fit to become the next regular segment.
func (a *Allocator) suitsLocked(f File) bool {
	return !f.stuck && a.sizer.suits(f.Size, a.limits.Size) && (!f.Residue || !a.limits.Erase && !a.noReuse)
}

// takeAtLocked takes spare i out of the list, unless i is negative.
func (a *Allocator) takeAtLocked(i int) (File, bool) {
	if i < 0 {
		return File{}, false
	}
	f := a.spares[i]
	a.spares = slices.Delete(a.spares, i, i+1)
	return f, true
}

// checkOut takes the spare that choose points at out of the list, to be worked
// on without the lock. Its bytes still count until checkIn.
func (a *Allocator) checkOut(choose func() int) (File, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f, ok := a.takeAtLocked(choose())
	a.outBytes = f.Size
	return f, ok
}

// checkIn ends the work on a file, and puts what is left of it first in the list.
func (a *Allocator) checkIn(files ...File) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spares, a.outBytes = slices.Insert(a.spares, 0, files...), 0
}

// Stats are an allocator's figures.
type Stats struct {
	SpareBytes, ReserveBytes int64
	Missed                   uint64 // files that Take made on the spot
}

// Stats does no I/O.
func (a *Allocator) Stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Stats{
		SpareBytes: Measure(a.spares).SpareBytes + a.outBytes, ReserveBytes: a.reserves[0] + a.reserves[1],
		Missed: a.missed.Load(),
	}
}

// Measure adds up the sizes of files.
func Measure(files []File) (stats Stats) {
	for _, f := range files {
		if f.Number.IsReserve() {
			stats.ReserveBytes += f.Size
		} else {
			stats.SpareBytes += f.Size
		}
	}
	return stats
}

// Close stops the background work and closes the spares, which stay on disk.
func (a *Allocator) Close() (err error) {
	a.closed.Store(true)
	a.worker.Stop()
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.spares {
		err = errors.Join(err, a.spares[i].close())
	}
	return err
}

func (a *Allocator) path(number format.FileNumber) string {
	return filepath.Join(a.config.Dir, number.SegmentName())
}
