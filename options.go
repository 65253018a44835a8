package lowtide

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/vfs"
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
	// WriteMmap copies into a shared mapping. It wins only for appends of a few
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
	// first interval. A check reads at most 16 MiB a second, so that appends do not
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
	// plain encrypts what is written from now on, and the rest in the background. From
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

const defaultSyncInterval = 100 * time.Millisecond

func (o Options) validate() error {
	switch {
	case o.Sync < SyncAlways || o.Sync > SyncNever:
		return fmt.Errorf("unknown sync policy %d", o.Sync)
	case o.WriteMode < WriteAuto || o.WriteMode > WriteMmap:
		return fmt.Errorf("unknown write mode %d", o.WriteMode)
	case o.SyncInterval < 0 || o.VerifyInterval < 0 || o.LockTimeout < 0 || o.MaxMappedBytes < 0:
		return errors.New("SyncInterval, VerifyInterval, LockTimeout and MaxMappedBytes cannot be negative")
	}
	if o.Cleaner != nil {
		if err := o.Cleaner.check(); err != nil {
			return err
		}
	}
	return cmp.Or(ondisk.CheckSegmentSize(o.SegmentSize), (*retention.Policy)(&o.Retention).Validate())
}

// pool returns the pool that cleans the store, which is its own unless one is shared.
func (o Options) pool() *retention.Pool {
	if o.Cleaner == nil {
		return NewCleaner(CleanerOptions{Workers: 1}).pool
	}
	return o.Cleaner.pool
}

// config returns the settings of the store's contents.
func (o Options) config(path string, env ondisk.Env) ondisk.Config {
	c := ondisk.At(env.FS, path)
	c.Now, c.Random = env.Now, env.Random
	c.Limits.Size = cmp.Or(o.SegmentSize, c.Limits.Size)
	c.Limits.Spares = max(0, cmp.Or(o.Spares, c.Limits.Spares))
	c.MaxMappedBytes = cmp.Or(o.MaxMappedBytes, c.MaxMappedBytes)
	c.Lazy, c.Lock, c.LockTimeout = o.Sync != SyncAlways, o.LockSpares, o.LockTimeout
	c.Keys, c.Snapshots, c.OnFailure = o.Keys, o.Retention.Snapshots, o.OnFailure
	c.Logger, c.Metrics = errs.LoggerOrStderr(o.Logger), metrics.New("lowtide", o.Name)
	if o.Name != "" {
		c.Logger = c.Logger.With("store", o.Name)
	}
	if o.WriteMode == WriteMmap {
		c.Mode = vfs.Write | vfs.Mapped
	} else if c.Lazy {
		c.Mode = vfs.Write
	}
	return c
}
