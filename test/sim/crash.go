package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// crash is one way for a process to end.
type crash struct {
	// cut leaves the disk as a power cut would. With nil the cache survives.
	cut    func(*simdisk.Disk) *simdisk.Disk
	evict  bool // the cache drops what a failed flush left in it
	damage bool
}

func seededCut(seed uint64) crash {
	return crash{cut: func(d *simdisk.Disk) *simdisk.Disk { return d.PowerCut(seed) }}
}

func keepNone(d *simdisk.Disk) *simdisk.Disk {
	return d.PowerCutKeeping(func(int) bool { return false })
}

// randomCrash is how a world that has to restart does so. A script keeps its
// cache, which leaves the most for later crashes to lose.
func (w *world) randomCrash() crash {
	switch {
	case w.run.scripted && w.depth == 0:
		return crash{}
	case w.oneIn(2):
		return crash{evict: w.oneIn(3)}
	}
	return seededCut(w.rng.Uint64())
}

// moment is a kind of place at which a world can fork.
type moment int

const (
	beforeOp moment = iota
	afterCall
)

// forkOdds gives, for each depth, one in how many moments of each kind fork.
var forkOdds = [...][2]int{{6, 4}, {24, 4}, {48, 6}}

// mayFork checks some of the crash states of this moment.
func (w *world) mayFork(when fmt.Stringer, kind moment) {
	switch {
	case w.run.scripted && w.depth == 0:
		for _, c := range w.everyCrash() {
			w.fork(when, c)
		}
	case w.depth < len(forkOdds) && w.oneIn(forkOdds[w.depth][kind]):
		c := crash{evict: w.oneIn(3)}
		if !w.oneIn(4) {
			c = seededCut(w.rng.Uint64())
		}
		c.damage = w.oneIn(4)
		w.fork(when, c)
	}
}

// everyCrash returns a process crash, every power cut if they are few and
// otherwise a sample, and a power cut followed by damage.
func (w *world) everyCrash() []crash {
	const few = 3
	crashes := []crash{{}}
	unflushed := w.disk.Unflushed()
	for subset := range 1 << min(unflushed, few) {
		c := seededCut(w.rng.Uint64())
		if unflushed <= few || subset == 0 {
			c.cut = func(d *simdisk.Disk) *simdisk.Disk {
				return d.PowerCutKeeping(func(i int) bool { return subset>>i&1 == 1 })
			}
		}
		crashes = append(crashes, c)
	}
	damaged := seededCut(w.rng.Uint64())
	damaged.damage = true
	return append(crashes, damaged)
}

// fork checks one crash state in a world of its own.
func (w *world) fork(when fmt.Stringer, c crash) {
	if w.run.violation != nil {
		return
	}
	child := *w
	child.rng, child.trail = rand.New(rand.NewPCG(w.rng.Uint64(), 0)), slices.Clip(w.trail)
	child.store, child.fault = nil, nil
	child.depth++
	child.note(remark("fork " + strings.TrimPrefix(when.String(), "# ")))
	if child.oneIn(10) {
		fault := child.randomFault()
		child.note(fault)
		child.fault = &fault
	}
	err := child.restart(c)
	if err == nil && child.oneIn(3) {
		err = child.wander(1 + child.rng.IntN(4))
	}
	child.end(err)
}

// restart ends the process, and opens the store until that succeeds.
func (w *world) restart(c crash) error {
	for {
		if err := w.suffer(c); err != nil {
			return err
		}
		opened, err := w.recover()
		if err != nil || opened {
			return err
		}
		c = w.randomCrash()
	}
}

// suffer replaces the disk with what c leaves of it, and widens the model to
// what may then be found there.
func (w *world) suffer(c crash) error {
	m, disk := &w.model, w.disk
	if c.cut == nil {
		w.note(remark("the process ends"))
		disk = disk.Crash()
	} else {
		w.note(remark("the power fails"))
		w.run.PowerCuts++
		disk, m.oldest = c.cut(disk), min(m.oldest, m.durable)
	}
	w.kill()
	w.disk = disk
	if c.evict {
		w.evict()
	}
	w.run.States++
	if w.opening {
		w.run.InRecovery++
	}
	if c.damage && w.damaged == "" && w.created && !w.run.NoDamage {
		return w.damage()
	}
	return nil
}

// evict drops what failed flushes have left in the cache. That loses what a
// power cut would, and may make the Open in flight give up.
func (w *world) evict() {
	w.disk.Evict()
	if w.stranded {
		w.note(remark("the cache is evicted"))
		w.model.oldest, w.injected = min(w.model.oldest, w.model.durable), w.injected || w.opening
	}
}

// recover makes one attempt to open the store, and checks what it finds.
func (w *world) recover() (opened bool, err error) {
	m := &w.model
	if w.unsaved && !w.hasHistory() {
		m.historyLost = true
	}
	if w.created && w.oneIn(8) {
		if err := w.checkReadOnly(); err != nil {
			return false, err
		}
	}

	// Without snapshots Open moves no mark, and shows the log as the crash left it.
	opts := w.opts
	opts.Retention = lowtide.Retention{Erase: opts.Retention.Erase, MaxBytes: opts.Retention.MaxBytes}
	opts.Keys, w.opening = w.keys(), true
	openErr := w.expose(func() (err error) {
		w.store, err = storetest.Open(storePath, opts, w.env())
		return err
	})
	if err := w.judge(openErr, w.key != 0 && w.storedKey == 0); err != nil {
		return false, err
	}
	if openErr != nil || w.disk.Crashed() {
		if openErr != nil && !w.injected {
			return false, errOver // a full disk may have no room to mend a file, or for a key ring
		}
		return false, w.checkReleased(openErr != nil)
	}
	if _, err := w.observe(m.oldest, len(m.logs)-1, m.stables); err != nil {
		return false, err
	}

	if err := w.checkSealed(w.disk); err != nil {
		return false, err
	}

	// What Open has shown is durable.
	w.storedKey = w.key
	m.resolve()
	m.durable, m.historyLost = m.now, false
	m.recorded()
	w.created, w.opening, w.stranded, w.unsaved = true, false, false, !w.hasHistory()
	if err := w.believeAnew(); err != nil {
		return false, err
	}

	// A staged index beyond the log's end is hidden, so only a lower one is known.
	w.staged = m.log().commit
	if _, last := m.log().bounds(); w.staged == last {
		if err := w.store.StageCommitIndex(last); err != nil {
			return false, err
		}
	}
	if w.opts.Retention == opts.Retention {
		w.listed = nil
		w.mayFork(remark("after Open"), afterCall)
		return true, nil
	}
	return true, w.setRetention()
}

// hasHistory reports whether the history's file is there and can be read.
func (w *world) hasHistory() bool {
	_, err := meta.ReadPair(meta.PairSpec{FS: w.disk, Path: filepath.Join(storePath, format.HistoryName), Magic: format.HistoryMagic})
	return err == nil
}

func (w *world) env() storetest.Env {
	return storetest.Env{FS: w.disk, Now: func() time.Time { return w.now }, Random: w.rng.Uint64, Halt: storetest.Halt, Manual: true}
}

// checkReadOnly confirms that a reader, which cannot mend anything, finds a
// state that the writer may find, and that a survey finds the same.
func (w *world) checkReadOnly() (err error) {
	w.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() {
			err = fmt.Errorf("a read-only store writes: %v", before(op))
		}
		return simdisk.Fault{}
	})
	defer w.disk.SetHook(nil)
	store, readErr := storetest.Open(storePath, lowtide.Options{ReadOnly: true, Keys: w.keys()}, w.env())
	var s *sight
	if readErr == nil {
		s, readErr = look(store)
		if readErr == nil {
			readErr = w.checkSalvage(store)
		}
		readErr = cmp.Or(readErr, store.Close())
	}
	if readErr != nil {
		readErr = w.judgeDamage(readErr)
		if errors.Is(readErr, errOver) {
			return err
		}
	} else {
		m := w.model
		readErr = m.adopt(s, m.oldest, len(m.logs)-1, m.stables)
	}
	if readErr != nil {
		return fmt.Errorf("read-only: %w", readErr)
	}
	return err
}

// close closes the store. If that succeeds, all that it showed is durable.
func (w *world) close() error {
	failed := w.store.Err() != nil
	closeErr := w.expose(w.store.Close)
	w.injected = w.injected || failed
	if err := w.judge(closeErr, false); err != nil {
		return err
	}
	if m := &w.model; closeErr == nil {
		m.durable = m.now
		if !failed {
			m.recorded()
		}
	}
	w.store = nil
	w.mayFork(remark("after Close"), afterCall)
	return w.checkReleased(true)
}

func (w *world) checkReleased(closed bool) error {
	if n := w.disk.Handles(); closed && n > 0 {
		return fmt.Errorf("%d files, mappings or locks are left open", n)
	}
	return nil
}
