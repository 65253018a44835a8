package cluster

import (
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func (p *process) alive() bool { return !closed(p.off) }

// cut cuts the power. It may be called from any goroutine, and does not wait.
//
// Goroutines cannot be killed, and raft panics if its disk fails. So the process
// is first silenced, and its disk then copied as a power cut would leave it. It
// runs on with the original, unseen by anyone, until it has shut down. A flush that
// was waiting goes on only after the copy, or the cut would be what completes it.
func (p *process) cut() {
	p.cutting.Do(func() {
		close(p.off)
		p.journal.count(powerCut)
		p.journal.notef("  %s loses power", p.id)
		if p.loseAll {
			p.remains = p.disk.PowerCutKeeping(func(int) bool { return false })
		} else {
			p.remains = p.disk.PowerCut(p.seed)
		}
		close(p.copied)
		go p.halt()
	})
}

func (p *process) halt() {
	defer close(p.halted)
	// Raft never answers a write that is on its way to the state machine when it
	// shuts down. Time passes only once there is none.
	time.Sleep(time.Millisecond)
	err := p.shutDown()
	if err != nil && !isInjected(err) {
		p.journal.failf(nodeFailed, "%s cannot close its store: %v", p.id, err)
	}
}

// stop ends the process from one of its own goroutines, and does not return.
func (p *process) stop(cause error) {
	p.count(stopped)
	p.notef("stops: %v", cause)
	p.struck.Store(true)
	p.cut()
	runtime.Goexit()
}

// crash is stop in the place of a panic of raft's.
func (p *process) crash(kind breach, cause error) {
	if p.alive() {
		p.journal.failf(kind, "%v; %v", cause, p)
	}
	p.stop(cause)
}

// trap is a power cut that waits for one process to use its disk.
type trap struct {
	countdown atomic.Int64
	victims   []*process
}

// setTrap cuts the power of p, and of the others with it, in the middle of the
// nth change that p makes to its disk from now on.
func (p *process) setTrap(nth int, others ...*process) {
	t := &trap{victims: append([]*process{p}, others...)}
	t.countdown.Store(int64(nth))
	p.trap.Store(t)
}

// ailment is what is wrong with the flushes of a log.
type ailment struct {
	delay time.Duration // on top of their usual time
	err   error
	cured chan struct{}
}

// afflict makes each flush of p's log take delay longer and then give err, until cure.
func (p *process) afflict(delay time.Duration, err error) {
	if p.spec.sheltered {
		err = nil
	}
	p.cure()
	p.journal.notef("  the flushes of %s take %v longer, and give %v", p.id, delay, err)
	p.ailment.Store(&ailment{delay, err, make(chan struct{})})
}

// cure also lets the flush that is under way go on.
func (p *process) cure() {
	if a := p.ailment.Swap(nil); a != nil {
		close(a.cured)
	}
}

// failed reports whether the store has stopped writing, which only a restart ends.
func (p *process) failed() bool { return p.lowtide != nil && p.lowtide.Err() != nil }

// commitFlush stands for a flush of the log.
var commitFlush = simdisk.Op{Kind: simdisk.Sync, Why: format.FlushCommit}

// beforeDiskOp makes operations take time or fail, and springs the trap.
func (p *process) beforeDiskOp(op simdisk.Op) simdisk.Fault {
	p.sleep(p.spec.timeFor(op), nil)
	if a := p.ailment.Load(); a != nil && op.Why == format.FlushCommit {
		p.sleep(a.delay, a.cured)
		if a.err != nil {
			p.count(failedFlush)
			return simdisk.Fault{Err: a.err}
		}
	}
	if strings.HasSuffix(op.Name, ".seg") {
		err := p.failSegment(op)
		if err != nil {
			return simdisk.Fault{Err: err}
		}
	}
	if t := p.trap.Load(); t != nil && op.Kind.Changes() && p.alive() && t.countdown.Add(-1) == 0 {
		p.journal.count(cutInMidWrite)
		p.journal.notef("  %s is about to %s %s", p.id, op.Kind, op.Name)
		for _, victim := range t.victims {
			victim.cut()
		}
	}
	return simdisk.Fault{}
}

// failSegment returns the error of an operation on a file of the log, or nil. A full disk
// refuses new files. It refuses a write only at times, as one that copies on write does.
func (p *process) failSegment(op simdisk.Op) error {
	switch {
	case op.Kind == simdisk.Map && p.spec.unmapped:
		return simdisk.ErrIO
	case op.Kind == simdisk.Read && p.suffers(unreadableDisk) && !p.sparesRead():
		return simdisk.ErrIO
	case !p.suffers(fullDisk):
	case op.Kind == simdisk.Create, op.Kind == simdisk.Allocate, op.Kind == simdisk.Write && p.dice.oneIn(4):
		return simdisk.ErrFull
	}
	return nil
}

func (s nodeSpec) timeFor(op simdisk.Op) time.Duration {
	switch {
	case op.Kind != simdisk.Sync && op.Kind != simdisk.SyncDir:
		return 0
	case op.Why == format.FlushCommit:
		return s.flushTime
	}
	return s.otherFlushTime
}
