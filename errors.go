package lowtide

import (
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Test for these with errors.Is.
var (
	// ErrKeyNotFound is returned, unwrapped, for a stable key that was never
	// set. Its text is "not found", which raft relies on.
	ErrKeyNotFound = errs.ErrKeyNotFound
	// ErrClosed is returned by calls after Close.
	ErrClosed = errs.ErrClosed
	// ErrLocked is returned by Open while another writer has the store.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly is returned by writes to a store opened with ReadOnly.
	ErrReadOnly = errs.ErrReadOnly
	// ErrTooLarge is returned, with nothing stored, for an entry over 1 GiB, a
	// batch over 2 GiB, a key over 32 KiB or a value over 16 MiB.
	ErrTooLarge = errs.ErrTooLarge
	// ErrNoSpace is returned when the disk has no room for the store to grow.
	// Nothing is lost, and the call works again once there is room.
	ErrNoSpace = vfs.ErrNoSpace
	// ErrFailed is returned by every write after a write or a flush has failed,
	// until the store is reopened. Reads go on.
	ErrFailed = errs.ErrFailed
	// ErrCorrupt is matched by every CorruptError, and by the refusal of a node whose term,
	// log and snapshots do not belong together.
	ErrCorrupt = errs.ErrCorrupt
	// ErrNotStore is returned by Open for a path that holds something else, such
	// as a raft-boltdb file.
	ErrNotStore = errs.ErrNotStore
	// ErrNewerFormat is returned by Open for a store that needs a later lowtide.
	ErrNewerFormat = errs.ErrNewerFormat
)

// CorruptError says where a store is damaged. Its fields are:
//
//	File                  string // the damaged file's path
//	Offset                int64  // the place in it
//	FirstIndex, LastIndex uint64 // the entries affected; zero if none or unknown
//
// Use errors.As with a *CorruptError.
type CorruptError = errs.CorruptError
