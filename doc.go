// Package lowtide is a log store for hashicorp/raft. Package raftnode starts a whole
// node on it, and is the place to begin:
//
//	node, err := raftnode.Start("data", config, fsm, transport, raftnode.Options{})
//
// This package has the parts, for a program that calls raft.NewRaft itself. One [Store]
// is both the raft.LogStore and the raft.StableStore:
//
//	store, err := lowtide.Open("data/raft.db", lowtide.Options{})
//	if err != nil {
//		return err
//	}
//	defer store.Close()
//	r, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
//
// [Store.Transport] and [Store.AttachRaft] add to that as raftnode does. The leader then
// flushes while its followers do.
//
// # The model
//
// The log is a chain of frames in pre-allocated files, the segments. A frame
// is a batch of entries or a deletion, and nothing is changed in place. An append
// is one write and one flush. An index leads from a log index to a record, which
// is read through a mapping and checked against its checksum every time. Raft's
// term and vote live in a small file of their own, in several copies.
//
// After each snapshot raft deletes the start of the log. That only moves a low
// water mark, and a background cleaner then recycles the segments below it.
// [Retention] can keep more than raft would (floors and holds), or bring the
// next snapshot forward to keep less (ceilings). Many stores can share one
// [Cleaner].
//
// # Guarantees
//
//  1. A call that returned nil survives a crash or power cut. The exception is
//     StoreLogs on a leader that uses [Store.Transport], which can return during
//     its flush. Even then a leader commits no entry, and no node reports one as
//     stored, before its own disk has it.
//  2. A batch is all or nothing. A call that returned an error is invisible
//     until the store is reopened, and then whole or absent. A batch that
//     returned during its flush is visible at once. If that flush fails or is cut
//     short, it too is whole or absent after a reopen. What a call deletes under 6
//     goes first, and can be gone though the call fails.
//  3. A deleted or overwritten entry never comes back. Raft's wipe after a snapshot
//     deletes nothing until the next append calls for it: see [Store.IsMonotonic].
//  4. Damage is a [CorruptError], never wrong data, a shorter log or an empty
//     store. The exception is damage, after a crash, to frames that nothing
//     records as flushed: it looks like a torn write and is dropped as one.
//  5. A full disk fails appends with [ErrNoSpace], and nothing else that raft
//     needs, on a file system that overwrites in place.
//  6. The store never deletes an entry that raft did not ask it to delete, unless
//     a snapshot has replaced it, as a gap in raft's log shows.
//
// Under [SyncPeriodic] and [SyncNever], a power cut returns the log to its state
// after some call no earlier than the last flush.
//
// # Snapshots and encryption
//
// Package snapstore replaces raft's own snapshot store. Given the same
// [KeyWrapper] as Options.Keys, the two encrypt what a node's clients wrote.
// Package backup backs up a running node, and makes a new cluster from that.
//
// # Coming from raft-boltdb
//
// Package raftboltdb has raft-boltdb's API and migrates an existing file when
// it opens it, as raftnode does. Package migrate and the lowtide command do the
// same on request, and lead back.
package lowtide
