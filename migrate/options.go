package migrate

import "github.com/lowtide/lowtide"

// Options configures a migration. The zero value is right for most.
type Options struct {
	// Lowtide is how the store is opened. A migration uses three of its fields:
	// SegmentSize, Logger, and LockTimeout, which is how long it waits for
	// whoever has the source open before it gives lowtide.ErrLocked.
	Lowtide lowtide.Options
	// DryRun locks and reads all of the source and checks for room, but writes
	// nothing.
	DryRun bool
	// Progress is called on the caller's goroutine as each stage starts, and
	// about once a megabyte. It is not called if there is nothing to migrate.
	Progress func(Progress)

	// Keys and Uint64Keys name the stable keys that FromStores copies besides
	// raft's own, since a raft.StableStore cannot list them. Uint64Keys are those
	// set with SetUint64: stores differ in the bytes that they make of a number.
	Keys, Uint64Keys []string
}

// Stage is a part of a migration.
type Stage string

// The stages, in order. A dry run goes from Checking to Finished.
const (
	Checking  Stage = "checking"
	Copying   Stage = "copying"
	Comparing Stage = "comparing"
	Finished  Stage = "finished"
)

// Progress says how far a migration is. What describes the source is complete
// from the last call of Checking on.
type Progress struct {
	// Stage is the stage under way, and Done how many entries it has dealt with.
	Stage Stage  `json:"stage"`
	Done  uint64 `json:"done"`

	// FirstIndex and LastIndex bound the source's log, which has Entries entries.
	FirstIndex uint64 `json:"first_index"`
	LastIndex  uint64 `json:"last_index"`
	Entries    uint64 `json:"entries"`
	// Keys counts the stable keys.
	Keys int `json:"keys"`
	// Bytes is about what the entries and the keys take in the source.
	Bytes int64 `json:"bytes"`

	// NeededBytes is the room that the copy may take, and FreeBytes the room
	// there was for it.
	NeededBytes int64 `json:"needed_bytes"`
	FreeBytes   int64 `json:"free_bytes"`
	// Kept is the path at which the source is kept afterwards. FromStores leaves
	// its source where it is, and Kept empty.
	Kept string `json:"kept,omitempty"`
}
