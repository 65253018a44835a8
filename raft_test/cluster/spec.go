package cluster

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/snapstore"
)

// Time is simulated, so long timeouts cost nothing. These are near raft's
// defaults, which its fixed backoff of up to ten seconds is made for.
const (
	electionTimeout = time.Second
	commitTimeout   = 250 * time.Millisecond
)

// spec describes a cluster.
type spec struct {
	seed  uint64 // for latencies, power cuts and the stores
	nodes []nodeSpec
	// founders is how many of the nodes are members at first. The others run
	// empty until they join.
	founders int

	trailingLogs     uint64
	maxAppendEntries int
	// snapshotEvery is raft's SnapshotThreshold. With zero, a node takes a
	// snapshot only when it is asked to.
	snapshotEvery uint64
	pipelines     bool
	noPreVote     bool
	writeSize     int // bytes in a write, beyond its number
	fewestVoters  int // that a schedule leaves

	// fastHeartbeats hands heartbeats to raft beside its main loop, as its TCP transport does.
	fastHeartbeats bool
	// likeTCP does that too, and waits minutes for
	// an answer that is not lost. A node that is busy for seconds then still counts as alive.
	likeTCP bool
	// cutsLoseAll makes a power cut lose all that is unflushed, not a random part.
	cutsLoseAll bool
}

// storeKind says what a node keeps its log in.
type storeKind string

const (
	onLowtide storeKind = "lowtide"
	// onDropIn is lowtide inside package raftboltdb's type.
	onDropIn storeKind = "lowtide/raftboltdb"
	// onRaftnode is a node that raftnode.Start starts. See useRaftnode.
	onRaftnode storeKind = "raftnode"
	// onBolt is raft-boltdb in a real file, which is never flushed.
	onBolt storeKind = "raft-boltdb"
)

// nodeSpec describes one node.
type nodeSpec struct {
	store    storeKind
	suffrage raft.ServerSuffrage
	logCache int // the capacity of a raft.LogCache before the store, or 0
	// snapshots opens the snapshot store on the node's disk.
	snapshots func(*simdisk.Disk) (raft.SnapshotStore, error)
	// snapshotStore names it in a trace, unless it is the stand-in for raft's own.
	snapshotStore string
	// restoreTime is how long the state machine takes to restore a snapshot.
	restoreTime time.Duration
	// failsAbove allows failures in the layer between raft and the store.
	failsAbove bool
	// unmapped keeps the log's files from being mapped. Only then can the disk fail a read.
	unmapped bool
	// sheltered spares a node on raft-boltdb the faults that would harm it whatever its peers
	// do: errors of its store, aimed power cuts, late snapshots and the heartbeats' fast path.
	sheltered bool

	// The rest applies only to lowtide.

	// separateStable keeps the term and the vote in a second store.
	separateStable bool
	snapstore      snapstore.Options // for raftnode
	options        lowtide.Options   // Retention.Snapshots and Logger are filled in
	// bare is a store that was only swapped for raft-boltdb. It is given neither
	// the snapshots nor the raft, so it can have no floor, hold or reader.
	bare bool
	// wrapper, if set, has raft's transport wrapped by the store.
	wrapper *lowtide.TransportOptions
	// attachDelay is the time from NewRaft to AttachRaft.
	attachDelay time.Duration
	// follows gives the node a reader that loops over Committed.
	follows bool
	// holdAt is where a reader's hold starts, or 0 for no reader. A reader that
	// is parked moves its hold only once it is lost.
	holdAt uint64
	parked bool
	// tamper, if set, stands between raft and its transport.
	tamper func(raft.Transport) raft.Transport
	// flushTime is how long a flush of the log takes, and otherFlushTime any
	// other flush. Simulated time stands still while a goroutine waits for a
	// sync.Mutex, so a run hangs if the holder of one is in a slow flush.
	flushTime, otherFlushTime time.Duration
}

func (s spec) raftConfig(id raft.ServerID) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = id
	config.HeartbeatTimeout = electionTimeout
	config.ElectionTimeout = electionTimeout
	config.LeaderLeaseTimeout = electionTimeout
	config.CommitTimeout = commitTimeout
	config.TrailingLogs = s.trailingLogs
	config.MaxAppendEntries = s.maxAppendEntries
	config.PreVoteDisabled = s.noPreVote
	config.ShutdownOnRemove = false
	config.SnapshotInterval = 24 * time.Hour
	if s.snapshotEvery > 0 {
		config.SnapshotInterval, config.SnapshotThreshold = 2*time.Second, s.snapshotEvery
	}
	return config
}

func (s spec) String() string {
	return fmt.Sprintf("seed %d: %d of %d nodes, TrailingLogs %d, MaxAppendEntries %d, SnapshotThreshold %d, pipelines %t, pre-vote %t, "+
		"writes of %d bytes, fast heartbeats %t",
		s.seed, s.founders, len(s.nodes), s.trailingLogs, s.maxAppendEntries, s.snapshotEvery, s.pipelines, !s.noPreVote, s.writeSize,
		s.fastHeartbeats || s.likeTCP)
}

func (s nodeSpec) String() string {
	r := s.options.Retention
	return fmt.Sprintf("%s, %s, bare %t, wrapper %+v, LogCache %d, MinEntries %d, MinAge %v, KeepForSnapshots %t, KeepForFollowers %v, "+
		"MaxAge %v, hold at %d, parked %t, flushes of %v, separate stable store %t, unmapped %t",
		s.store, cmp.Or(s.snapshotStore, "raft's snapshots"), s.bare, s.wrapper, s.logCache,
		r.MinEntries, r.MinAge, r.KeepForSnapshots, r.KeepForFollowers, r.MaxAge, s.holdAt, s.parked, s.flushTime,
		s.separateStable, s.unmapped)
}
