package lowtide

import (
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/cleaner"
	"github.com/lowtide/lowtide/internal/engine"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/retention"
)

// SyncPolicy says when the log is flushed to the disk. Stable keys and holds
// are flushed at once under every policy.
type SyncPolicy int

const (
	// SyncAlways flushes before a call returns. Raft's safety needs it.
	SyncAlways SyncPolicy = iota
	// SyncPeriodic flushes within Options.SyncInterval of a write. A power cut
	// can undo the calls since then; a crash of the process undoes nothing.
	SyncPeriodic
	// SyncNever flushes only for Sync and Close, and when the store starts a
	// segment or cleans.
	SyncNever
)

// WriteMode says how frames reach a segment. It does not affect reads.
type WriteMode int

const (
	// WriteAuto takes the mode that measures faster for the sync policy, which
	// for each of them is WriteSyscall.
	WriteAuto WriteMode = iota
	// WriteSyscall writes with pwrite.
	WriteSyscall
	// WriteMmap copies into a shared mapping. It wins only for commits of a few
	// hundred bytes that are not flushed one by one.
	WriteMmap
)

// Options configures a Store. The zero value is right for production, and
// every field may change from one Open to the next, except that Keys must stay set.
type Options struct {
	// SegmentSize is the largest regular segment, from 64 KiB to 1 GiB. The
	// default is 64 MiB. Segments start small and grow while they fill quickly.
	// A batch that needs more gets it, and so does a log of so many segments
	// that listing them would fill an eighth of one.
	SegmentSize int64
	// Sync says when the log is flushed.
	Sync SyncPolicy
	// SyncInterval is the longest that SyncPeriodic leaves a write unflushed.
	// The default is 100 ms.
	SyncInterval time.Duration
	// WriteMode says how the log is written.
	WriteMode WriteMode

	// ReadOnly opens an existing store without writing or locking anything, so
	// it works beside a running node. It shows the store as of Open, and moves
	// on to the writer's newer state when the writer frees a file that it needs.
	ReadOnly bool
	// VerifyOnOpen makes Open check every live entry first. Verify checks more.
	VerifyOnOpen bool
	// VerifyInterval makes the store run Verify in the background, with this long
	// between one check and the next. The first starts at a random time within the
	// first interval. A check reads at most 16 MiB a second, so that commits do not
	// feel it. It reports damage to Logger and in Stats.VerifyFailure, and stops
	// nothing. With zero there is no check.
	VerifyInterval time.Duration
	// LockTimeout is how long Open waits for another writer to close the store.
	// With zero it gives ErrLocked at once.
	LockTimeout time.Duration

	// Retention keeps more or less of the log than raft alone would.
	Retention Retention
	// Cleaner frees the store's space. With nil the store cleans for itself.
	Cleaner *Cleaner

	// Keys encrypts entries and the application's stable values. A store that was
	// plain encrypts what is written from now on, and Purge encrypts the rest. From
	// then on every Open needs the key, or gives ErrWrongKey. docs/encryption.md says
	// what stays in the clear.
	Keys KeyWrapper

	// Spares is the most files kept ready to become segments. The default
	// is 2, and a negative number keeps none.
	Spares int
	// LockSpares pins the spares, and with them the segment being written, in
	// memory with mlock. A refusal is logged and otherwise ignored.
	LockSpares bool
	// MaxMappedBytes limits the mappings used for reading. The default is
	// 1 GiB, or 256 MiB on a 32-bit platform.
	MaxMappedBytes int64

	// Name labels the store's log lines and metrics.
	Name string
	// Logger receives warnings and errors. With nil they go to standard error, where
	// raft's go by default. hclog.NewNullLogger silences them.
	Logger hclog.Logger
	// OnFailure is called once, on its own goroutine, when writes stop for
	// good. It gets the error that Store.Err returns.
	OnFailure func(error)
}

func (o Options) forEngine() engine.Options {
	return engine.Options{
		SegmentSize: o.SegmentSize, Sync: journal.SyncPolicy(o.Sync), SyncInterval: o.SyncInterval, WriteMode: engine.WriteMode(o.WriteMode),
		ReadOnly: o.ReadOnly, VerifyOnOpen: o.VerifyOnOpen, VerifyInterval: o.VerifyInterval, LockTimeout: o.LockTimeout,
		Retention: retention.Policy(o.Retention), Cleaner: (*cleaner.Shared)(o.Cleaner), Keys: o.Keys,
		Spares: o.Spares, LockSpares: o.LockSpares, MaxMappedBytes: o.MaxMappedBytes,
		Name: o.Name, Logger: o.Logger, OnFailure: o.OnFailure,
	}
}
