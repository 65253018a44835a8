// Package sim is the crash simulator. It runs a store on a simulated disk beside
// a model, and checks the one against the other after every call and every crash.
//
// A run is a list of steps, read from a script or drawn from a seed. Before a
// file operation, and after a call, the run may fork: it copies the disk as a
// process crash or a power cut would leave it, perhaps damages a file, recovers
// a second store from the copy and checks that. Each copy is one crash state.
// A fork is a world like its parent, so it can crash again during recovery,
// and goes on for a few steps afterwards.
//
// The store starts no goroutine and takes its time and randomness from the run,
// so a run replays exactly. Only encryption draws real random bytes. They can change a
// replay, rarely, when a torn write happens to leave the byte that it was to write.
package sim

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime/debug"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Config adjusts a run. The zero value checks everything.
type Config struct {
	// Skip leaves out every flush for one purpose.
	Skip vfs.Flush
	// NoDamage keeps forks from damaging files.
	NoDamage bool
	// Trace receives each step and file operation, indented by the depth of its
	// fork.
	Trace io.Writer
}

// Result counts what a run did.
type Result struct {
	States      int // crash states recovered and checked
	PowerCuts   int // those left by a power cut
	InRecovery  int // those left by a crash or a failure during Open
	Damaged     int // those with a file damaged too
	Calls       int
	Faults      int // operations that were made to fail
	Refusals    int // calls that a full disk refused
	EraseChecks int
	SealChecks  int // times that an encrypted store's files were searched for plain bytes
	Salvages    int // crash states that a survey read too
	// Digest sums up every file operation, to show that two runs were the same.
	Digest uint32
}

// Add adds the counts of another run.
func (r *Result) Add(other Result) {
	r.States += other.States
	r.PowerCuts += other.PowerCuts
	r.InRecovery += other.InRecovery
	r.Damaged += other.Damaged
	r.Calls += other.Calls
	r.Faults += other.Faults
	r.Refusals += other.Refusals
	r.SealChecks += other.SealChecks
	r.Salvages += other.Salvages
	r.EraseChecks += other.EraseChecks
	r.Digest ^= other.Digest
}

func (r Result) String() string {
	return fmt.Sprintf("%d crash states (%d power cuts, %d during recovery, %d damaged), %d calls, %d faults, %d full-disk refusals, %d erase checks, %d seal checks",
		r.States, r.PowerCuts, r.InRecovery, r.Damaged, r.Calls, r.Faults, r.Refusals, r.EraseChecks, r.SealChecks)
}

// run is what a world shares with its forks.
type run struct {
	Config
	Result
	scripted  bool
	violation error // the first
}

// stepsPerSeed is enough to fill and recycle several segments.
const stepsPerSeed = 150

// Seed runs the random work of one seed, and returns the first violation. Every
// third seed encrypts, from the start or from some later Open, and changes its key. Every
// sixth does so through a key management service.
func Seed(seed uint64, config Config) (Result, error) {
	r := &run{Config: config}
	return r.start(seed, func(w *world) error {
		w.taste = randomTaste(w.rng)
		if seed%3 == 0 {
			w.taste.keyOdds = 1 + w.rng.IntN(3)
			w.taste.weights[reopening] += 4
			w.service = seed%2 == 0
		}
		if err := w.do(w.randomOpen()); err != nil {
			return err
		}
		return w.wander(stepsPerSeed)
	})
}

// Script runs the steps in text, and crashes at every file operation that
// changes the disk. The seed picks what the power cuts keep and what is damaged.
func Script(text string, seed uint64, config Config) (Result, error) {
	steps, err := parse(text)
	if err != nil {
		return Result{}, err
	}
	r := &run{Config: config, scripted: true}
	return r.start(seed, func(w *world) error {
		for _, s := range steps {
			if err := w.do(s); errors.Is(err, errOver) {
				return errors.New("the script was cut short by damage that the store reported")
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) start(seed uint64, work func(*world) error) (result Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			result, err = r.Result, fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	w := newWorld(r, seed)
	w.end(work(w))
	return r.Result, r.violation
}

func (r *run) digest(op simdisk.Op) {
	r.Digest = crc32.Update(r.Digest+uint32(op.Offset)+uint32(op.Length)<<8, crc32.IEEETable, []byte(string(op.Kind)+op.Name))
}
