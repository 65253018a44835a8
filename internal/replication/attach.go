package replication

import (
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/hashicorp/raft"
)

// The wrapper answers some requests from what its raft and its store have, and sends more
// entries than raft asked it to. Both are right only if the three belong together, and the
// entries must be read as raft reads them: through whatever caches, decrypts or checks them.
// Raft has no method that tells which log and transport it was given, so Identify reads them
// from its fields. It finds them by type, changes nothing, and fails if it finds none.

// Attachment is a raft that runs on this store.
type Attachment struct {
	*raft.Raft
	// logs is the store as raft sees it.
	logs raft.LogStore
	// wrapper is nil if raft was not given one.
	wrapper *transport
	// covered says that another transport lies between raft and the wrapper.
	covered bool
	// supersede deletes what the snapshot that ends at an entry has replaced.
	supersede func(index, term uint64) error
}

// Identify checks that r runs on this store, and has no other store's wrapper.
func (n *Node) Identify(r *raft.Raft) (*Attachment, error) {
	a, given := &Attachment{Raft: r, logs: fieldOf[raft.LogStore](r)}, fieldOf[raft.Transport](r)
	if a.logs == nil || given == nil {
		return nil, errors.New("AttachRaft cannot find this raft's log store and transport: it needs the result of raft.NewRaft")
	}

	// A layer between the two may answer one of these calls by itself, but hardly both.
	before := n.lookups.Load()
	_, _ = a.logs.LastIndex()
	_ = a.logs.GetLog(0, new(raft.Log))
	if n.lookups.Load() == before {
		return nil, errors.New("this raft keeps its log in another store: call AttachRaft on the store that raft.NewRaft was given")
	}

	if outermost, ok := given.(wrapped); ok {
		a.wrapper = outermost.self()
	} else if t := n.consumed.Load(); t != nil {
		before := t.lookups.Load()
		given.LocalAddr()
		if t.lookups.Load() != before {
			a.wrapper, a.covered = t, true
		}
	}
	if a.wrapper != nil && a.wrapper.node != n {
		return nil, errors.New("this raft has the Transport of another store: each raft must get its log and its Transport from the same one")
	}
	return a, nil
}

// fieldOf returns r's field of type T, or the zero value. Raft sets the two that are asked for
// once, before NewRaft returns.
func fieldOf[T any](r *raft.Raft) (value T) {
	for _, field := range reflect.ValueOf(r).Elem().Fields() {
		if field.Type() == reflect.TypeFor[T]() {
			return *(*T)(field.Addr().UnsafePointer())
		}
	}
	return value
}

// LookedUp is called for the store's LastIndex, and for a GetLog of entry 0.
func (n *Node) LookedUp() { n.lookups.Add(1) }

// wrapped is what Wrap returns.
type wrapped interface{ self() *transport }

func (t *transport) self() *transport { return t }

// LocalAddr is the inner transport's.
func (t *transport) LocalAddr() raft.ServerAddress {
	t.lookups.Add(1)
	return t.Transport.LocalAddr()
}

// Attach sets the Node to work for a, and lets the requests of other nodes reach it.
func (n *Node) Attach(a *Attachment, supersede func(index, term uint64) error) error {
	a.supersede = supersede
	n.attached.Store(a)
	if !a.Wrapped() {
		if n.newest.Load() != nil {
			n.logger.Error("raft was not given the result of Store.Transport, so the store runs without the wrapper")
		}
		return nil
	}
	if a.covered {
		n.logger.Warn("another transport lies between raft and Store.Transport, so requests stay at raft's own size: put it beneath")
	}
	// Raft wipes the log when it installs a snapshot, but not when it starts from one.
	own := a.snapshot()
	if err := supersede(own.index, own.term); err != nil {
		n.attached.Store(nil)
		return err
	}
	a.wrapper.watchLeadership(a)
	a.wrapper.admitRequests()
	return nil
}

// Wrapped reports whether the attached raft has the wrapper.
func (n *Node) Wrapped() bool { return n.attached.Load().Wrapped() }

// HasWrapper reports whether a raft has been given the wrapper, though it may not be attached yet.
func (n *Node) HasWrapper() bool { return n.consumed.Load() != nil }

// Wrapped reports whether the raft has the wrapper. a may be nil.
func (a *Attachment) Wrapped() bool { return a != nil && a.wrapper != nil }

// attachment returns the raft that t was given to, or nil if that is not attached. The wrapper
// then does only what needs neither raft nor the store.
func (t *transport) attachment() *Attachment {
	if a := t.node.attached.Load(); a != nil && a.wrapper == t {
		return a
	}
	return nil
}

func (a *Attachment) members() []raft.Server { return a.GetConfiguration().Configuration().Servers }

func (a *Attachment) heartbeatTimeout() time.Duration { return a.ReloadableConfig().HeartbeatTimeout }

// snapshot returns the last entry that raft's newest snapshot covers. Raft has no other
// way to ask than Stats.
func (a *Attachment) snapshot() position {
	stats := a.Stats()
	return position{number(stats["last_snapshot_index"]), number(stats["last_snapshot_term"])}
}

// lastLog returns the index at which raft believes that its log ends.
func (a *Attachment) lastLog() uint64 { return number(a.Stats()["last_log_index"]) }

func (a *Attachment) protocolVersion() raft.ProtocolVersion {
	return raft.ProtocolVersion(number(a.Stats()["protocol_version"]))
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64) // zero means none
	return n
}
