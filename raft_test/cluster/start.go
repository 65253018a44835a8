package cluster

import (
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/hashicorp/raft"
	bolt "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/nodetest"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/raftboltdb"
	"github.com/lowtide/lowtide/raftnode"
)

// This file opens, starts and closes a process, in each of the ways that a program can.

func (p *process) env() storetest.Env {
	return storetest.Env{FS: p.disk, Random: p.dice.Uint64, Halt: p.stop}
}

// openStores opens the stores, unless they are open. A node on raftnode
// needs that only for what an operator does before it starts.
func (p *process) openStores() (err error) {
	if p.store != nil {
		return nil
	}
	p.snapshots, err = p.spec.snapshots(p.disk)
	if err != nil {
		return err
	}
	if p.spec.store == onBolt {
		err = p.openBolt()
	} else {
		err = p.openLowtide()
	}
	if err != nil {
		return err
	}
	p.logs = p.store
	if p.spec.logCache > 0 {
		p.logs, err = raft.NewLogCache(p.spec.logCache, p.store)
	}
	return err
}

func (p *process) openBolt() error {
	opened, err := bolt.New(bolt.Options{Path: p.boltPath, NoSync: true, BoltOptions: &bbolt.Options{NoGrowSync: true}})
	if err == nil {
		p.store, p.stable = opened, opened
	}
	return err
}

func (p *process) openLowtide() error {
	options := p.spec.options
	options.Logger = p.logger("store")
	if !p.spec.bare {
		options.Retention.Snapshots = p.snapshots
	}
	opened, err := storetest.Open("raft.db", options, p.env())
	if err != nil {
		return err
	}
	p.store, p.lowtide = opened.Store, opened.Store
	if p.spec.store == onDropIn {
		p.store = dropIn(opened.Store)
	}
	p.stable = p.store
	if !p.spec.separateStable {
		return nil
	}
	opened, err = storetest.Open("stable.db", lowtide.Options{Logger: options.Logger}, p.env())
	if err == nil {
		p.stable = opened.Store
	}
	return err
}

// dropIn puts a store inside package raftboltdb's type, whose constructors use the real disk.
func dropIn(inner *lowtide.Store) *raftboltdb.BoltStore {
	outer := new(raftboltdb.BoltStore)
	field := reflect.ValueOf(outer).Elem().FieldByName("backend")
	reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(inner))
	return outer
}

func (p *process) closeStores() error {
	var problems []error
	if p.stable != p.store {
		problems = append(problems, p.stable.Close())
	}
	if p.store != nil {
		problems = append(problems, p.store.Close())
	}
	if snapshots, ok := p.snapshots.(io.Closer); ok {
		problems = append(problems, snapshots.Close())
	}
	return errors.Join(problems...)
}

// run starts raft.
func (p *process) run() (err error) {
	p.busy <- struct{}{}
	defer func() {
		<-p.busy
		if cause := recover(); cause != nil { // raft's answer to a log with a hole
			err = fmt.Errorf("raft panics: %v", cause)
		}
	}()
	if p.spec.store == onRaftnode {
		err = p.startWhole()
	} else {
		err = p.startByHand()
	}
	if err != nil {
		return err
	}
	p.started.Store(true)
	if p.spec.follows {
		p.following.Go(p.follow)
	}
	return nil
}

func (p *process) startByHand() error {
	err := p.openStores()
	if err != nil {
		return err
	}
	if p.spec.wrapper != nil {
		p.transport = p.lowtide.Transport(p.transport, *p.spec.wrapper)
	}
	p.raft, err = p.newRaft(p.config, p.machine, p.logs, p.stable, p.snapshots, p.transport)
	if err != nil || p.lowtide == nil || p.spec.bare {
		return err
	}
	return p.lowtide.AttachRaft(p.raft)
}

func (p *process) startWhole() error {
	err := p.closeStores()
	if err != nil {
		return err
	}
	world := nodetest.World(p.transport, p.env())
	world.NewRaft = func(
		config *raft.Config, fsm raft.FSM, logs raft.LogStore, stable raft.StableStore,
		snapshots raft.SnapshotStore, transport raft.Transport,
	) (*raft.Raft, error) {
		opened := logs.(*lowtide.Store)
		p.lowtide, p.store, p.stable, p.logs = opened, opened, opened, opened
		return p.newRaft(config, fsm, logs, stable, snapshots, transport)
	}

	opts := raftnode.Options{Keys: p.spec.options.Keys, Store: p.spec.options, Snapshots: p.spec.snapstore, Transport: *p.spec.wrapper}
	opts.Store.Keys, opts.Store.Logger = nil, p.logger("store")
	p.whole, err = nodetest.Start(".", p.config, p.machine, world, opts)
	if err == nil {
		p.raft = p.whole.Raft
	}
	return err
}

// newRaft is raft.NewRaft with the layers of layer.go.
func (p *process) newRaft(
	config *raft.Config, fsm raft.FSM, logs raft.LogStore, stable raft.StableStore,
	snapshots raft.SnapshotStore, transport raft.Transport,
) (*raft.Raft, error) {
	p.snapshots, p.transport = snapshots, transport
	p.journal.notef("  at its start, %v", p)
	last, err := p.lastEntry()
	if err == nil {
		p.foundAtStart = last
	}
	defer p.sleep(p.spec.attachDelay, nil)
	return raft.NewRaft(config, fsm, &logLayer{LogStore: logs, p: p}, &stableLayer{StableStore: stable, p: p}, snapshots, transport)
}

// shutDown ends all of the process's goroutines.
func (p *process) shutDown() error {
	p.busy <- struct{}{}
	if p.whole != nil {
		defer p.following.Wait()
		return p.whole.Close()
	}
	if p.raft != nil {
		_ = p.raft.Shutdown().Error() // always nil
	}
	p.following.Wait()
	return p.closeStores()
}
