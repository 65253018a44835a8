package engine

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/cleaner"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Options are lowtide.Options, which documents them.
type Options struct {
	SegmentSize, MaxMappedBytes        int64
	Sync                               journal.SyncPolicy
	WriteMode                          WriteMode
	SyncInterval, LockTimeout          time.Duration
	VerifyInterval                     time.Duration
	ReadOnly, VerifyOnOpen, LockSpares bool
	Retention                          retention.Policy
	Cleaner                            *cleaner.Shared
	Spares                             int
	Name                               string
	Logger                             hclog.Logger
	OnFailure                          func(error)
	Keys                               seal.Wrapper

	// Keyless is for tools. It opens an encrypted store without its key, and then reads and
	// writes entries and values in their stored form: see Stored. Keys is ignored.
	Keyless bool

	// eager starts large writes on their way to the disk at once, whatever Sync says.
	eager bool
}

// WriteMode is lowtide.WriteMode. Every value but writeMmap means system calls.
type WriteMode int

const writeMmap WriteMode = 2

// Env is the world around a store. A zero field means the real thing.
type Env struct {
	FS     vfs.FS
	Now    func() time.Time
	Random func() uint64
	// Halt stands in for the end of the process, and does not return.
	Halt func(error)
	// Manual starts no background work and no timer. The owner does that work, so
	// a run with a seeded Random replays exactly.
	Manual bool
}

const (
	defaultSegmentSize  = 64 << 20
	maxSegmentSize      = 1 << 30
	defaultSyncInterval = 100 * time.Millisecond
	defaultSpares       = 2
	defaultMappedBytes  = 256 << 20 * (bits.UintSize / 32) * (bits.UintSize / 32)
)

func (o Options) validate() error {
	switch {
	case o.SegmentSize != 0 && (o.SegmentSize < allocator.MinSize || o.SegmentSize > maxSegmentSize):
		return fmt.Errorf("SegmentSize is %d: it must be from 64 KiB to 1 GiB", o.SegmentSize)
	case o.Sync < journal.SyncAlways || o.Sync > journal.SyncNever:
		return fmt.Errorf("unknown sync policy %d", o.Sync)
	case o.WriteMode < 0 || o.WriteMode > writeMmap:
		return fmt.Errorf("unknown write mode %d", o.WriteMode)
	case o.SyncInterval < 0 || o.VerifyInterval < 0 || o.LockTimeout < 0 || o.MaxMappedBytes < 0:
		return errors.New("SyncInterval, VerifyInterval, LockTimeout and MaxMappedBytes cannot be negative")
	}
	if _, err := o.pool(); err != nil {
		return err
	}
	return o.Retention.Validate()
}

// pool returns the pool that cleans the store, which is its own unless one is shared.
func (o Options) pool() (*cleaner.Pool, error) {
	if o.Cleaner == nil {
		return cleaner.NewPool(cleaner.PoolConfig{Workers: 1, BytesPerSecond: cleaner.DefaultPace, Snapshots: 1}), nil
	}
	return o.Cleaner.Pool()
}

func (o Options) limits() allocator.Limits {
	return allocator.Limits{Size: cmp.Or(o.SegmentSize, defaultSegmentSize), Spares: max(0, cmp.Or(o.Spares, defaultSpares))}
}

// journal returns the journal's settings, with every default filled in.
func (o Options) journal(path string, env Env) journal.Config {
	c := journal.Config{
		Config: allocator.Config{
			FS: cmp.Or[vfs.FS](env.FS, vfs.OS{}), Dir: path, Mode: vfs.Write, Lock: o.LockSpares,
			Logger: cmp.Or(o.Logger, hclog.NewNullLogger()), Now: env.Now, Manual: env.Manual,
		},
		Sync: o.Sync, SyncInterval: cmp.Or(o.SyncInterval, defaultSyncInterval),
		MaxMappedBytes: cmp.Or(o.MaxMappedBytes, defaultMappedBytes), Random: env.Random, OnFailure: o.OnFailure,
	}
	if o.WriteMode == writeMmap {
		c.Mode |= vfs.Mapped
	} else if o.Sync == journal.SyncAlways || o.eager {
		c.Mode |= vfs.Eager
	}
	if o.Name != "" {
		c.Logger = c.Logger.With("store", o.Name)
	}
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Random == nil {
		c.Random = random
	}
	return c
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.LittleEndian.Uint64(b[:])
}
