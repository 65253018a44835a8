// Package ondisk is a store as it lies on the disk, open: its directory, its journal, its stable keys and
// its data keys. It encrypts on the way down and decrypts on the way up, and knows nothing of
// retention or of a running raft. Package lowtide adds those, and the tools use it as it is.
//
//   - read.go and write.go take entries and values, and verify.go checks them all.
//   - ring.go is the life of the key ring, and beside.go finds plain state beside the store.
//   - stored.go gives the stored form, which is copied without a key.
//   - start.go refuses a node that its log and snapshots cannot start, and replay.go says how
//     much a starting raft can apply.
package ondisk

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The defaults of lowtide.Options.
const (
	DefaultSegmentSize = 64 << 20
	defaultSpares      = 2
	defaultMappedBytes = 256 << 20 * (bits.UintSize / 32) * (bits.UintSize / 32)
)

// Config says how to open a store.
type Config struct {
	journal.Config
	Limits      allocator.Limits
	LockTimeout time.Duration
	Keys        seal.Wrapper
	// Keyless opens an encrypted store without its key. Entries and values are then read
	// and written in their stored form: see Stored.
	Keyless bool
	// Snapshots, if it lists any, keeps Open from making a new store.
	Snapshots raft.SnapshotStore
}

// At returns the defaults for the store at path. They log nothing.
func At(fsys vfs.FS, path string) Config {
	c := Config{Limits: allocator.Limits{Size: DefaultSegmentSize, Spares: defaultSpares}}
	c.FS, c.Dir = fsys, storedir.Absolute(fsys, path) // errors name files in full
	c.Mode, c.MaxMappedBytes = vfs.Write|vfs.Eager, defaultMappedBytes
	c.Logger, c.Metrics = hclog.NewNullLogger(), metrics.New("lowtide", "")
	c.Now, c.Random = time.Now, random
	return c
}

// Store is an open store. It is safe for concurrent use.
type Store struct {
	// Config is as it was given. Its Life ends with Stop.
	Config Config
	// Log reads the entries in their stored form, and leads to the stable keys and the holds.
	Log *journal.Reader
	// Journal is nil in a read-only store, which has readOnly instead.
	Journal  *journal.Journal
	readOnly *journal.ReadOnly

	dir            vfs.Dir
	close, abandon func() error // the directory
	endLife        context.CancelFunc
	background     sync.WaitGroup

	ring
	beside   beside
	verified atomic.Pointer[Verified]

	snapshots  atomic.Pointer[raft.SnapshotStore]
	lastAtOpen uint64 // the log's last index
}

func newStore(c Config) *Store {
	s := &Store{Config: c}
	s.Config.Life, s.endLife = context.WithCancel(context.Background())
	s.snapshots.Store(new(raft.SnapshotStore))
	return s
}

// journalConfig has the journal work in the open directory, wherever its path comes to lead.
func (s *Store) journalConfig() journal.Config {
	c := s.Config.Config
	c.FS = s.dir
	return c
}

// OpenReadOnly opens an existing store without writing or locking anything.
func OpenReadOnly(c Config) (*Store, error) {
	dir, err := storedir.Open(c.FS, c.Dir)
	if err != nil {
		return nil, err
	}
	s := newStore(c)
	s.dir, s.close, s.abandon = dir, dir.Close, dir.Close
	s.readOnly, err = journal.OpenReadOnly(s.journalConfig())
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	s.Log = &s.readOnly.Reader
	if err := s.unlockForReading(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Open locks and recovers a store, or makes a new one. Call StartSealing before any write.
func Open(c Config) (*Store, error) {
	dir, isNew, err := storedir.Claim(c.FS, c.Dir, c.LockTimeout)
	if err != nil {
		return nil, err
	}
	s := newStore(c)
	s.dir, s.close, s.abandon = dir.FS, dir.Close, dir.Abandon
	if !s.dir.FlushesNames() {
		c.Logger.Warn("this file system cannot flush a directory: "+
			"new files survive a power cut only if it keeps their names by itself", "path", c.Dir)
	}
	files, err := s.openMeta(isNew)
	if err != nil {
		return nil, errors.Join(err, dir.Abandon())
	}
	s.Journal, err = journal.Open(s.journalConfig(), files, c.Limits)
	if err != nil {
		return nil, errors.Join(err, files.Close(), dir.Abandon())
	}
	s.Log, s.lastAtOpen = &s.Journal.Reader, s.Journal.Head().Log.Last()
	return s, nil
}

// openMeta opens or makes the files of the stable keys. It refuses a wrong key, and a new
// store beside the snapshots of an earlier one, before anything is written.
func (s *Store) openMeta(isNew bool) (*meta.Files, error) {
	c := s.Config
	if !isNew {
		return meta.OpenIf(s.dir, c.Dir, s.unlockForWriting)
	}
	if err := errors.Join(checkNew(c.Dir, c.Snapshots), s.unlockForWriting(nil)); err != nil {
		return nil, err
	}
	return meta.Create(s.dir, c.Dir, c.Random())
}

// Create makes a store for a tool to fill. Nothing depends on that before Close, so it flushes
// only then. It has no spares, which would have everything written twice. With keys, it seals
// what it is given under a new data key. segmentSize is zero for the default.
func Create(fsys vfs.FS, path string, segmentSize int64, keys seal.Wrapper) (*Store, error) {
	if err := CheckSegmentSize(segmentSize); err != nil {
		return nil, err
	}
	c := At(fsys, path)
	c.Lazy, c.Keys, c.Limits = true, keys, allocator.Limits{Size: cmp.Or(segmentSize, DefaultSegmentSize)}
	s, err := Open(c)
	if err != nil {
		return nil, err
	}
	if err := s.StartSealing(); err != nil {
		return nil, errors.Join(err, s.Abandon())
	}
	return s, nil
}

// CheckSegmentSize returns why size is neither zero nor a segment's, or nil.
func CheckSegmentSize(size int64) error {
	if size != 0 && (size < allocator.MinSize || size > 1<<30) {
		return fmt.Errorf("SegmentSize is %d: it must be from 64 KiB to 1 GiB", size)
	}
	return nil
}

// Space does no I/O.
func (s *Store) Space() journal.Space {
	if s.Journal == nil {
		return s.readOnly.Space()
	}
	return s.Journal.Space()
}

// Stop ends Config.Life, and waits for the store's own goroutines.
func (s *Store) Stop() {
	s.endLife()
	s.background.Wait()
}

// Close flushes the log and releases the store. The lock goes last.
func (s *Store) Close() error { return errors.Join(s.closeFiles(), s.close()) }

// Abandon is Close for a store whose opening has failed in a later step.
func (s *Store) Abandon() error { return errors.Join(s.closeFiles(), s.abandon()) }

func (s *Store) closeFiles() error {
	s.Stop()
	if s.Journal == nil {
		return s.readOnly.Close()
	}
	return errors.Join(s.Journal.Close(), s.Log.Meta().Close())
}

// pause waits, and reports whether the store is still open.
func (s *Store) pause(wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-s.Config.Life.Done():
		return false
	}
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.LittleEndian.Uint64(b[:])
}
