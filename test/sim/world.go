package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

var storePath = filepath.Join("data", "raft.db")

// errOver ends a world that has nothing more to show: its damage was reported,
// or a fork has found a violation.
var errOver = errors.New("the world is over")

// world is one machine with its store, and the model of it. A fork copies it by
// value, so the slices in it are never changed in place.
type world struct {
	run   *run
	rng   *rand.Rand
	taste taste
	depth int            // how many forks lie between it and the run's first world
	trail []fmt.Stringer // what led here

	disk  *simdisk.Disk
	opts  lowtide.Options
	store *storetest.Store
	model model
	now   time.Time

	serial            uint64 // of the last entry or value
	staged            uint64
	snapshots, listed []*raft.SnapshotMeta
	belief            belief
	// flagged says that the store has recorded its log as raft's, and mayFlag that it has been asked to.
	flagged, mayFlag bool

	key       uint64 // the current one, or zero for none
	storedKey uint64 // that of the last Open which succeeded
	service   bool   // the store cannot tell one key from another

	created  bool   // an Open has succeeded
	full     bool   // the disk has little room or none
	stranded bool   // a flush has failed since the last recovery
	active   string // the segment that was last flushed
	damaged  string // the file that was damaged
	remade   bool   // the store has since made that file anew
	unsaved  bool   // the last Open found no room for the history's file
	opening  bool

	fault    *step // waits for its operation
	injected bool  // it struck the call in flight
}

func newWorld(r *run, seed uint64) *world {
	w := &world{run: r, rng: rand.New(rand.NewPCG(seed, 0)), disk: simdisk.New(), model: newModel(), now: time.Unix(1e9, 0)}
	w.taste = plainTaste
	w.disk.SkipFlush(r.Skip)
	w.end(w.disk.MkdirAll(filepath.Dir(storePath)))
	return w
}

type remark string

func (r remark) String() string { return "# " + string(r) }

func (w *world) note(event fmt.Stringer) {
	w.trail = append(w.trail, event)
	w.trace(event)
}

func (w *world) trace(event any) {
	if w.run.Trace != nil {
		_, _ = fmt.Fprintf(w.run.Trace, "%*s%v\n", 4*w.depth, "", event) // a trace is only an aid
	}
}

func (w *world) do(s step) error {
	w.note(s)
	v, _ := lookUp(s.verb)
	return v.do(w, s)
}

// end abandons the store, and reports err if it is a violation.
func (w *world) end(err error) {
	w.kill()
	if err == nil || errors.Is(err, errOver) || w.run.violation != nil {
		return
	}
	var trail strings.Builder
	for _, event := range w.trail {
		fmt.Fprintln(&trail, event)
	}
	w.run.violation = fmt.Errorf("%w\nafter:\n%s", err, trail.String())
}

// kill ends the store's process. Closing it then only returns its memory.
func (w *world) kill() {
	if w.store != nil {
		w.disk.SetHook(func(simdisk.Op) simdisk.Fault { return simdisk.Fault{Crash: true} })
		_ = w.store.Close()
		w.store = nil
	}
}

// effect is what a call should do.
type effect struct {
	// byRules is a move of the marks that the call starts with. It is the
	// store's own doing, so it may show even if the call fails.
	byRules []logState
	// logs and stables have the call's result, if it changes them.
	logs    []logState
	stables []stableState
	// wipesBelow is the index below which the call loses every hold.
	wipesBelow uint64
	// needsRoom is set if a full disk may refuse the call.
	needsRoom bool
	// believe, if it is set, notes what the call has shown of raft's idea of the log.
	believe func(b *belief, succeeded bool)
}

// call makes one call on the store and checks its outcome. If it succeeds, then
// runs before anything else is done.
func (w *world) call(e effect, do, then func() error) error {
	m := &w.model
	before, flushes := m.now, w.store.Stats().Flushes
	m.expect(e)
	callErr := w.expose(do)
	if err := w.judge(callErr, e.needsRoom); err != nil {
		return err
	}
	if w.disk.Crashed() {
		return w.restart(w.randomCrash())
	}

	from, to, stables := before, before+len(e.byRules), m.stables[:1]
	if callErr == nil {
		from, to, stables = len(m.logs)-1, len(m.logs)-1, m.stables[len(m.stables)-1:]
	}
	s, err := w.observe(from, to, stables)
	if err != nil {
		return err
	}
	if w.store.Err() != nil {
		return w.outliveFailure()
	}

	m.resolve()
	if e.believe != nil {
		e.believe(&w.belief, callErr == nil)
	}
	if err := w.checkHidden(); err != nil {
		return err
	}
	if s.stats.Flushes > flushes {
		m.witnessed, m.durable = m.durable, before
	}
	if w.opts.Sync == lowtide.SyncAlways {
		m.durable = m.now
	}
	if callErr == nil {
		err = s.checkHolds(e.wipesBelow)
		if err == nil && then != nil {
			err = then()
		}
	}
	w.mayFork(remark("after the call"), afterCall)
	return err
}

// expose runs do with crashes and faults let loose.
func (w *world) expose(do func() error) error {
	w.run.Calls++
	w.injected = false
	if w.oneIn(20) {
		w.evict()
	}
	w.disk.SetHook(w.hook)
	defer w.disk.SetHook(nil)
	return do()
}

func (w *world) hook(op simdisk.Op) simdisk.Fault {
	w.run.digest(op)
	if op.Kind.Changes() {
		w.mayFork(before(op), beforeOp)
		w.trace(before(op))
	}
	if w.opening && w.stranded && w.oneIn(150) { // seldom, or no Open would meet such bytes
		w.evict()
	}
	if op.Why == format.FlushCommit || op.Why == format.FlushFirstWrite {
		w.active = op.Name
	}
	w.remade = w.remade || op.Kind == simdisk.Create && op.Name == w.damaged
	s := w.fault
	if s == nil || s.word != string(op.Kind) && (s.word != "change" || !op.Kind.Changes()) && s.word != "any" {
		return simdisk.Fault{}
	}
	if s.has("after") {
		w.fault = &step{word: s.word, args: maps.Clone(s.args)}
		w.fault.args["after"]--
		return simdisk.Fault{}
	}

	w.note(remark("the fault strikes " + before(op).String()))
	w.run.Faults++
	w.fault, w.injected = nil, true
	w.stranded = w.stranded || op.Kind == simdisk.Sync && !s.has("crash")
	fault := simdisk.Fault{Err: simdisk.ErrIO, Partial: int(s.args["partial"]), Crash: s.has("crash")}
	if s.has("nospace") {
		fault.Err = simdisk.ErrFull
	}
	return fault
}

// before is the moment before an operation.
type before simdisk.Op

func (op before) String() string {
	return fmt.Sprintf("at %s %s %d+%d %s", op.Kind, filepath.Base(op.Name), op.Offset, op.Length, op.Why)
}

// judge decides whether a call had cause to fail.
func (w *world) judge(err error, needsRoom bool) error {
	switch {
	case w.run.violation != nil:
		return errOver
	case err == nil:
		return nil
	case errors.Is(err, lowtide.ErrCorrupt) && !w.disk.Crashed():
		return w.judgeDamage(err)
	case w.injected:
		return nil
	case w.full && (needsRoom || w.damaged != "") && errors.Is(err, lowtide.ErrNoSpace) && !errors.Is(err, lowtide.ErrFailed):
		w.run.Refusals++
		return nil
	}
	return fmt.Errorf("a call failed without cause: %w", err)
}

// judgeDamage accepts an error only if it names the file that was damaged.
func (w *world) judgeDamage(err error) error {
	if damage, ok := errors.AsType[*lowtide.CorruptError](err); ok && damage.File == w.damaged && !w.remade {
		return errOver
	}
	return fmt.Errorf("false alarm: %w", err)
}

// observe reads the whole store and finds it in the model.
func (w *world) observe(from, to int, stables []stableState) (*sight, error) {
	s, err := look(w.store)
	if err != nil {
		return nil, w.judgeDamage(err)
	}
	return s, cmp.Or(w.model.adopt(s, from, to, stables), s.checkHolds(max(s.first, s.stats.Barrier)))
}

// outliveFailure confirms that a failed store takes no write, and reopens it.
func (w *world) outliveFailure() error {
	if !w.injected {
		return fmt.Errorf("the store failed without cause: %w", w.store.Err())
	}
	_, deleteErr := storetest.Halts(func() error { return w.store.DeleteRange(0, 1) })
	refusals := []error{w.store.StoreLog(&raft.Log{}), deleteErr, w.store.Set([]byte("k"), nil), w.store.Sync()}
	if slices.ContainsFunc(refusals, func(err error) bool { return !errors.Is(err, lowtide.ErrFailed) }) {
		return fmt.Errorf("a failed store answers writes with %v", refusals)
	}
	w.mayFork(remark("after the failure"), afterCall)
	if err := w.close(); err != nil {
		return err
	}
	return w.restart(w.randomCrash())
}
