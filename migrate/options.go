package migrate

import (
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

// Options configures a migration. The zero value is right for most.
type Options struct {
	// LockTimeout is how long to wait for whoever has the source open. With zero,
	// the error is lowtide.ErrLocked at once.
	LockTimeout time.Duration
	// SegmentSize is lowtide.Options.SegmentSize, for the store that is made.
	SegmentSize int64
	// KeyWrapper is lowtide.Options.Keys. The store that a migration makes is
	// encrypted with it. FromBolt and FromWAL then remove their plain source, unless it has
	// other data too. ToBolt needs it to read an
	// encrypted store, and writes a plain file.
	KeyWrapper lowtide.KeyWrapper
	// Logger is told of the start, the end, and what stays behind. With nil, only
	// warnings are logged, to standard error.
	Logger hclog.Logger
	// DryRun locks and reads all of the source and checks for room, but writes
	// nothing.
	DryRun bool
	// Progress is called on the caller's goroutine as each stage starts, and
	// about once a megabyte. It is not called if there is nothing to migrate.
	Progress func(Progress)

	// TimeFormat is the format that ToBolt writes, or that FromBolt and FromStores
	// record for a later ToBolt. If it is empty, the format of the bolt file's last
	// entry is recorded, and a store with none recorded is exported in the old one.
	TimeFormat TimeFormat

	// LeaveBuckets lets FromBolt migrate a file that also has buckets of the program's own.
	// They stay in the old file, where the program does not look for them.
	LeaveBuckets bool

	// Keys and Uint64Keys name the stable keys that FromStores copies besides
	// raft's own, from a store that cannot list them. Uint64Keys are those
	// set with SetUint64: stores differ in the bytes that they make of a number.
	// For that reason ToBolt needs one or the other to name each key with a value of
	// 8 bytes, if the store came from raft-wal.
	Keys, Uint64Keys []string
}

// TimeFormat is one of the two ways in which msgpack encodes an entry's AppendedAt
// in a bolt file. A raft-boltdb built with go-msgpack v2 reads both.
type TimeFormat string

const (
	// OldTimeFormat is raft-boltdb's default, and the only one that go-msgpack
	// v0.5.5 reads.
	OldTimeFormat TimeFormat = offline.OldTimes
	// NewTimeFormat is what MsgpackUseNewTimeFormat selects, and the only one that
	// go-msgpack v1.1.5 reads.
	NewTimeFormat TimeFormat = offline.NewTimes
)

// Stage is a part of a migration.
type Stage string

// The stages, in order. A dry run goes from Checking to Finished.
const (
	Checking  Stage = offline.Checking
	Copying   Stage = offline.Copying
	Comparing Stage = offline.Comparing
	Finished  Stage = offline.Finished
)

// Progress says how far a migration is. The fields that describe the source are
// exact from the last call in the stage Checking onwards. Before that, Entries is
// an upper bound.
type Progress struct {
	// Stage is the stage under way, and Done how many entries it has dealt with.
	Stage Stage
	Done  uint64

	// FirstIndex and LastIndex bound the source's log, which has Entries entries.
	FirstIndex uint64
	LastIndex  uint64
	Entries    uint64
	// Keys counts the stable keys.
	Keys int

	// NeededBytes is the room that the copy may take, and FreeBytes the room
	// there was for it, or -1 if the file system does not say.
	NeededBytes int64
	FreeBytes   int64
	// Kept is the path at which the source is kept afterwards. FromStores leaves
	// its source where it is, and Kept empty.
	Kept string
}
