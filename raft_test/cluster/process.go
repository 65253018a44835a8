package cluster

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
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
	config  *raft.Config

	disk      *simdisk.Disk
	snapshots raft.SnapshotStore
	store     store
	lowtide   *lowtide.Store // nil on raft-boltdb
	logs      raft.LogStore  // the store as raft sees it
	transport raft.Transport
	machine   *machine
	raft      *raft.Raft // nil until run

	// committed is the highest index that it has acknowledged to a client, and
	// followed the last that its reader got from Committed.
	committed, followed atomic.Uint64
	following           sync.WaitGroup

	ailment atomic.Pointer[ailment]
	trap    atomic.Pointer[trap]
	loseAll bool
	cutting sync.Once
	off     chan struct{} // closed when the power goes
	copied  chan struct{} // closed when the cut has copied the disk
	halted  chan struct{} // closed when all of its goroutines have ended
	remains *simdisk.Disk // what the next process finds; read it once halted
}

// boot makes n's next process and opens its stores. It does not start raft.
func (c *cluster) boot(n *node) (*process, error) {
	p := &process{
		id: n.id, spec: n.spec, journal: c.journal, ledger: c.ledger, seed: c.rng.Uint64(), config: c.spec.raftConfig(n.id),
		disk: n.disk, loseAll: c.spec.cutsLoseAll,
		off: make(chan struct{}), copied: make(chan struct{}), halted: make(chan struct{}),
	}
	p.config.Logger = p.logger("raft")
	p.machine = p.newMachine()
	p.disk.SetHook(p.beforeDiskOp)

	var err error
	if p.snapshots, err = n.spec.snapshots(p.disk); err != nil {
		return nil, err
	}
	if n.spec.store == onBolt {
		p.store, err = raftboltdb.New(raftboltdb.Options{Path: n.boltPath, NoSync: true, BoltOptions: &bbolt.Options{NoGrowSync: true}})
	} else {
		err = p.openLowtide()
	}
	if err != nil {
		return nil, err
	}

	p.logs = p.store
	if n.spec.store == onHiddenMethod {
		p.logs = struct{ raft.LogStore }{p.store}
	}
	if n.spec.logCache > 0 {
		if p.logs, err = raft.NewLogCache(n.spec.logCache, p.logs); err != nil {
			return nil, errors.Join(err, p.store.Close())
		}
	}
	p.logs = &watchedLog{LogStore: p.logs, process: p}
	p.transport = c.network.listen(p.id, p.off, c.spec.pipelines)
	if n.spec.tamper != nil {
		p.transport = n.spec.tamper(p.transport)
	}
	if n.spec.wrapper != nil {
		p.transport = p.lowtide.Transport(p.transport, *n.spec.wrapper)
	}
	return p, nil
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

func (p *process) openLowtide() error {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(p.seed, 0))
	random := func() uint64 {
		mu.Lock()
		defer mu.Unlock()
		return rng.Uint64()
	}
	options := p.spec.options
	if options.Logger = p.logger("store"); !p.spec.bare {
		options.Retention.Snapshots = p.snapshots
	}
	opened, err := storetest.Open("raft.db", options, storetest.Env{FS: p.disk, Random: random})
	if err == nil {
		p.store, p.lowtide = opened.Store, opened.Store
	}
	return err
}

// logger returns a logger for a part of the process. It is silent unless the
// trace is being watched.
func (p *process) logger(part string) hclog.Logger {
	if p.journal.live == nil {
		return hclog.NewNullLogger()
	}
	return hclog.New(&hclog.LoggerOptions{Name: string(p.id) + " " + part, Output: p.journal, Level: hclog.Info, DisableTime: true})
}

// run starts raft.
func (p *process) run() (err error) {
	defer func() {
		if cause := recover(); cause != nil { // raft's answer to a log with a hole
			err = fmt.Errorf("raft panics: %v", cause)
		}
	}()
	p.raft, err = raft.NewRaft(p.config, p.machine, p.logs, watchedKeys{p.store, p}, p.snapshots, p.transport)
	if err != nil || p.lowtide == nil || p.spec.bare {
		return err
	}
	if err = p.lowtide.AttachRaft(p.raft); err == nil && p.spec.follows {
		p.following.Go(p.follow)
	}
	return err
}

// position names an entry.
type position struct{ term, index uint64 }

func (a position) after(b position) bool {
	return a.term > b.term || a.term == b.term && a.index > b.index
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
	if err != nil && p.alive() && !errors.Is(err, simdisk.ErrIO) {
		p.journal.failf(nodeFailed, "%s cannot %s: %v", p.id, action, err)
	}
}

func (p *process) String() string {
	first, last := p.bounds()
	return fmt.Sprintf("%s has log %d-%d and snapshot %d", p.id, first, last, p.newestSnapshot().index)
}

// outcome is future.Error, but gives up once p has halted. Raft never answers a leadership
// transfer that was still queued when it shut down, and tells only some futures of that.
func (p *process) outcome(future raft.Future) error {
	if value := reflect.ValueOf(future); value.Kind() == reflect.Pointer {
		if field := value.Elem().FieldByName("ShutdownCh"); field.CanSet() && field.IsNil() {
			field.Set(reflect.ValueOf(p.halted))
		}
	}
	return future.Error()
}
