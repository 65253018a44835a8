package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/raftnode"
)

// store is what lowtide and raft-boltdb have in common.
type store interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// process is one life of a node.
type process struct {
	id      raft.ServerID
	spec    nodeSpec
	journal *journal
	ledger  *ledger
	seed    uint64
	dice    dice
	config  *raft.Config

	disk      *simdisk.Disk
	boltPath  string
	snapshots raft.SnapshotStore
	store     store          // nil until openStores or run
	stable    store          // the same, unless the node has a separate one
	lowtide   *lowtide.Store // nil on raft-boltdb
	logs      raft.LogStore  // the store behind its LogCache, if it has one
	transport raft.Transport
	machine   *machine
	raft      *raft.Raft     // nil until run
	whole     *raftnode.Node // nil unless raftnode started it

	// committed is the highest index that it has acknowledged to a client, and
	// followed the last that its reader got from Committed.
	committed, followed atomic.Uint64
	following           sync.WaitGroup

	foundAtStart position // the last entry

	started  atomic.Bool             // raft runs
	stoodIn  atomic.Uint64           // the last term in which it voted for itself
	installs atomic.Int32            // of snapshots
	sender   atomic.Pointer[process] // of the latest entries or snapshot

	inspectors   atomic.Int32              // reads succeed while the harness looks at the log
	aiming       *atomic.Bool              // the cluster's
	cutAtInstall atomic.Pointer[process]   // if set, that one loses power too
	struck       atomic.Bool               // by an aimed power cut
	outages      [outageKinds]atomic.Int64 // when each ends
	ailment      atomic.Pointer[ailment]
	trap         atomic.Pointer[trap]
	loseAll      bool
	cutting      sync.Once
	busy         chan struct{} // is full while the process opens or starts
	off          chan struct{} // closed when the power goes
	copied       chan struct{} // closed when the cut has copied the disk
	halted       chan struct{} // closed when all of its goroutines have ended
	remains      *simdisk.Disk // what the next process finds; read it once halted
}

// boot makes n's next process, which has yet to open its stores and start raft.
func (c *cluster) boot(n *node) {
	seed := c.rng.Uint64()
	p := &process{
		id: n.id, spec: n.spec, journal: c.journal, ledger: c.ledger, seed: seed, dice: newDice(seed, 0),
		config: c.spec.raftConfig(n.id), disk: n.disk, boltPath: n.boltPath, aiming: &c.aiming, loseAll: c.spec.cutsLoseAll,
		busy: make(chan struct{}, 1), off: make(chan struct{}), copied: make(chan struct{}), halted: make(chan struct{}),
	}
	if c.healed {
		p.config.SnapshotThreshold = never
	}
	p.config.Logger = hclog.NewNullLogger()
	if p.journal.live != nil {
		p.config.Logger = p.logger("raft")
	}
	p.machine = p.newMachine()
	p.disk.SetHook(p.beforeDiskOp)
	p.transport = c.network.listen(p, c.spec.pipelines)
	if n.spec.tamper != nil {
		p.transport = n.spec.tamper(p.transport)
	}
	n.process = p
}

func (p *process) newMachine() *machine {
	return &machine{
		observe: func(steps []record, from int) {
			if p.alive() {
				p.ledger.observe(p.id, steps, from)
			}
		},
		restoring: func() { p.sleep(p.spec.restoreTime, nil) },
	}
}

// logger writes the warnings of a part of the process to the trace, and more if that is being watched.
func (p *process) logger(part string) hclog.Logger {
	level := hclog.Warn
	if p.journal.live != nil {
		level = hclog.Info
	}
	return hclog.New(&hclog.LoggerOptions{Name: string(p.id) + " " + part, Output: p.journal, Level: level, DisableTime: true})
}

// notef adds what the process does to the trace, for as long as that can be seen from outside.
func (p *process) notef(format string, args ...any) {
	if p.alive() {
		p.journal.notef("    "+string(p.id)+" "+format, args...)
	}
}

// begin returns notef for the end of a call. It also notes a call that a power cut overtakes.
func (p *process) begin() func(format string, args ...any) {
	wasAlive := p.alive()
	return func(format string, args ...any) {
		if wasAlive && !p.alive() {
			p.journal.notef("    "+string(p.id)+" lost power in this call: "+format, args...)
		}
		p.notef(format, args...)
	}
}

func (p *process) count(e event) {
	if p.alive() {
		p.journal.count(e)
	}
}

// never is a SnapshotThreshold that no run reaches.
const never = 1 << 40

func (p *process) stopTakingSnapshots() {
	config := p.raft.ReloadableConfig()
	config.SnapshotThreshold = never
	p.must("reload its config", p.raft.ReloadConfig(config))
}

// position names an entry.
type position struct{ term, index uint64 }

func (a position) after(b position) bool {
	return cmp.Or(cmp.Compare(a.term, b.term), cmp.Compare(a.index, b.index)) > 0
}

// lastEntry returns what raft would stand for election with after a start.
func (p *process) lastEntry() (position, error) {
	var entry raft.Log
	last, err := p.store.LastIndex()
	if err == nil && last > 0 {
		err = p.store.GetLog(last, &entry)
	}
	if snapshot := p.newestSnapshot(); snapshot.index > last {
		return snapshot, err
	}
	return position{entry.Term, last}, err
}

// newestSnapshot returns the zero position if there is none.
func (p *process) newestSnapshot() position {
	list, err := p.snapshots.List()
	p.must("list its snapshots", err)
	if len(list) == 0 {
		return position{}
	}
	return position{list[0].Term, list[0].Index}
}

// bounds returns the first and last index of the log.
func (p *process) bounds() (first, last uint64) {
	first, err := p.store.FirstIndex()
	p.must("read its first index", err)
	last, err = p.store.LastIndex()
	p.must("read its last index", err)
	return first, last
}

// must fails the run if a live process met an error that it was not meant to.
func (p *process) must(action string, err error) {
	if err != nil && p.alive() && !isInjected(err) {
		p.journal.failf(nodeFailed, "%s cannot %s: %v", p.id, action, err)
	}
}

func isInjected(err error) bool {
	return errors.Is(err, simdisk.ErrIO) || errors.Is(err, simdisk.ErrFull)
}

func (p *process) String() string {
	first, last := p.bounds()
	return fmt.Sprintf("%s has log %d-%d and snapshot %d", p.id, first, last, p.newestSnapshot().index)
}

// outcome is future.Error, but gives up once p has halted. Raft never answers some of
// what was still queued when it shut down, and tells only some futures of that.
func (p *process) outcome(future raft.Future) error {
	if value := reflect.ValueOf(future); value.Kind() == reflect.Pointer {
		if field := value.Elem().FieldByName("ShutdownCh"); field.CanSet() && field.IsNil() {
			field.Set(reflect.ValueOf(p.halted))
		}
	}
	return future.Error()
}

// sleep returns early if wake is closed, or once a power cut has copied the disk.
func (p *process) sleep(d time.Duration, wake <-chan struct{}) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-wake:
		case <-p.copied:
		}
	}
}
