// Package offline is what the tools do to a node's files: read them, check them, and make
// new ones from them. The command, and packages migrate and backup, are thin layers over it.
//
// A [Source] is a node's log, stable keys, holds and snapshots, whatever holds them. It is opened
// by a few steps, one of which gives it the two functions that read its entries and its keys: from a
// store (store.go), a damaged store (survey.go), a bolt file, a raft-wal, a backup, or any
// raft.LogStore (source_*.go).
//
// A [Build] pulls batches from a Source, through a cut and some edits, into a new store, reads that
// back, and swaps it in. A migration, a [Repair], a [Recovery], a [Restore] and a [Readdress] each
// fill in its fields, and call its steps in order.
//
//  1. Nothing here opens a log for writing where it lies. Only a hold or a vote changes in place.
//  2. A copy takes a node's path only after it has read back as it was written.
//  3. A Build never reads around damage. Only a plan's cut leaves entries out.
package offline
