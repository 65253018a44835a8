package lowtide

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"path/filepath"
	"time"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/bridge"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/mapping"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/pool"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/task"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// Open opens the store at path, which is a directory that holds everything. If
// path does not exist, or is an empty file or directory, it becomes a new store;
// its parent must exist. After a crash, Open recovers the log.
func Open(path string, opts Options) (*Store, error) { return open(path, opts, bridge.Env{}) }

func open(path string, opts Options, env bridge.Env) (*Store, error) {
	if path == "" {
		return nil, wrap(errors.New("the path is empty"))
	}
	if err := opts.validate(); err != nil {
		return nil, wrap(err)
	}
	opts, env = opts.withDefaults(), withDefaults(env)
	if _, onDisk := env.FS.(vfs.OS); onDisk {
		// Files are opened by name for as long as the store lives.
		if absolute, err := filepath.Abs(path); err == nil {
			path = absolute
		}
	}

	s := &Store{opts: opts, env: env}
	s.dir = segment.Dir{FS: env.FS, Path: filepath.Clean(path), Mappings: mapping.NewCache(env.FS, opts.MaxMappedBytes)}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.flusher.done.L = &s.flusher.mu
	s.policy.Store(&opts.Retention)
	s.indexer = task.New(s.saveIndexes)
	if opts.ReadOnly || env.Manual {
		s.indexer.Stop()
	}

	var err error
	if opts.ReadOnly {
		err = s.openForReading()
	} else {
		err = s.openForWriting()
	}
	if err != nil {
		s.endLife()
		s.indexer.Stop()
		return nil, wrap(errors.Join(err, s.release()))
	}
	if err := s.start(); err != nil {
		return nil, errors.Join(wrap(err), s.Close())
	}
	return s, nil
}

func withDefaults(env bridge.Env) bridge.Env {
	if env.FS == nil {
		env.FS = vfs.OS{}
	}
	if env.Now == nil {
		env.Now = time.Now
	}
	if env.Random == nil {
		env.Random = func() uint64 {
			var b [8]byte
			_, _ = rand.Read(b[:]) // documented never to fail
			return binary.LittleEndian.Uint64(b[:])
		}
	}
	return env
}

func (s *Store) openForReading() error {
	if err := storedir.Check(s.dir.FS, s.dir.Path); err != nil {
		return err
	}
	return s.reload()
}

func (s *Store) openForWriting() error {
	lock, isNew, err := storedir.Claim(s.dir.FS, s.dir.Path, s.opts.LockTimeout)
	if err != nil {
		return err
	}
	s.lock, s.nonce = lock, s.env.Random()
	var files *meta.Files
	if isNew {
		files, err = meta.Create(s.dir.FS, s.dir.Path, s.env.Random())
	} else {
		files, err = meta.Open(s.dir.FS, s.dir.Path)
	}
	if err != nil {
		return err
	}
	s.meta.Store(files)

	r, err := s.recover(files)
	if err != nil {
		return err
	}
	s.confdb = r.confdb
	s.head.Store(r.view)
	s.visible.Store(r.view)
	return s.resume(r)
}

// resume makes durable all that recovery found, and prepares for writing.
func (s *Store) resume(r *recovery) (err error) {
	if err := r.checkMeta(); err != nil {
		return err
	}
	v := r.view
	if v.active != nil {
		if v.writer, err = v.active.Segment.Resume(r.tail, s.opts.fileMode(), s.nonce); err != nil {
			return err
		}
		if s.opts.Sync == SyncAlways {
			v.writer.FillAhead()
		}
		v.active.Segment.Map()
	}
	s.flusher.durable = v.end
	if torn := r.tail.Torn; torn != nil {
		if torn.Dropped > 0 {
			s.health.droppedTail.Store(torn.Dropped)
			s.opts.Logger.Warn("dropped a write that a crash left unfinished",
				"file", v.active.Segment.Path, "offset", r.tail.End, "bytes", torn.Dropped)
		}
		if err := s.meta.Load().UpdateEnd(func(end *format.LogEnd) { end.Flushed, end.Residue = v.end, true }); err != nil {
			return err
		}
	}
	if err := s.confdb.Resume(); err != nil {
		return err
	}
	if r.lostHistory {
		if err := s.confdb.Save(v.history); err != nil {
			return err
		}
	}
	if err := r.removeLeftovers(); err != nil {
		return err
	}
	s.allocator = allocator.New(allocator.Config{
		FS: s.dir.FS, Dir: s.dir.Path, Mode: s.opts.fileMode(), Lock: s.opts.LockSpares,
		Logger: s.opts.Logger, Now: s.env.Now, Manual: s.env.Manual,
	}, s.allocatorLimits(), r.unused(), r.files.LastNumber)
	return nil
}

// start sets a recovered store going.
func (s *Store) start() error {
	v := s.head.Load()
	s.clock.start(s.env.Now, v.clock)
	s.health.lastAppend.Store(s.clock.now())
	s.stagedCommit.Store(v.commit)
	if s.opts.VerifyOnOpen {
		if err := s.verifyEntries(s.life); err != nil {
			return err
		}
	}
	if s.opts.ReadOnly {
		return nil
	}

	if err := s.settleRetention(); err != nil {
		return err
	}
	if s.opts.Cleaner == nil {
		s.opts.Cleaner = NewCleaner(CleanerOptions{Workers: 1})
	}
	if !s.env.Manual {
		s.passMu.Lock() // the first pass sees the member set
		defer s.passMu.Unlock()
		s.member = s.opts.Cleaner.pool.Join(pool.Job{Reclaimable: s.reclaimable, Clean: s.pooledPass}, s.policy.Load().interval())
	}
	return nil
}
