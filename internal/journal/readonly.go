package journal

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

// ReadOnly is a log that is open for reading. It writes nothing and takes no lock on
// the directory, so a writer in another process may be changing anything that it
// reads. It reports damage only when that writer cannot have caused what it saw.
type ReadOnly struct {
	Reader
	reloading sync.Mutex
	unused    atomic.Pointer[allocator.Stats] // as of the last load
}

const (
	// quietTries is how often a read must fail, with no sign of a writer at work,
	// before it counts as damage.
	quietTries = 4
	// maxTries bounds the attempts beside a writer that never pauses.
	maxTries = 1000
)

// OpenReadOnly reads the log as it is now.
func OpenReadOnly(config Config) (*ReadOnly, error) {
	r := &ReadOnly{}
	r.init(config)
	r.readOnly = r
	return r, r.reload()
}

// Space does no I/O.
func (r *ReadOnly) Space() Space { return r.measure(r.Visible(), *r.unused.Load()) }

// Close unmaps the files. Config.Life must have ended.
func (r *ReadOnly) Close() error {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	return closeTables(r.Visible())
}

// reload replaces the visible state with the writer's present one.
func (r *ReadOnly) reload() (err error) {
	var before *meta.Files
	for tries, quiet := 0, 0; tries < maxTries && quiet < quietTries; tries++ {
		var files *meta.Files
		files, err = meta.Read(r.dir.FS, r.dir.Path)
		if err == nil {
			err = r.load(files)
		}
		if !errors.Is(err, errs.ErrCorrupt) {
			break
		}
		quiet++
		if files != nil && (before == nil || files.End() != before.End()) {
			quiet = 0
		}
		before = files
	}
	return err
}

// load replaces the visible state with the log that files point at.
func (r *ReadOnly) load(files *meta.Files) error {
	found, err := readLog(r.dir, files, func() {})
	if err != nil {
		return err
	}
	// If a writer has changed the meta file since, it was not an old copy.
	if err := found.checkMeta(); err != nil && r.unchanged(files) {
		return errors.Join(err, closeTables(found.state))
	}
	r.unused.Store(new(allocator.Measure(found.unused())))
	r.meta.Store(files)
	old := r.visible.Swap(found.state)
	if old != nil {
		return closeTables(old)
	}
	return nil
}

// unchanged reports whether the meta file still records the end that files do.
func (r *ReadOnly) unchanged(files *meta.Files) bool {
	now, err := meta.Read(r.dir.FS, r.dir.Path)
	return err == nil && now.End() == files.End()
}

// confirmDamage judges the damage that read found in stale. It reloads the log, and
// the damage stands only if read fails again in the same segment. To have the read
// tried once more, it gives vfs.ErrRetired.
func (r *ReadOnly) confirmDamage(stale *logstate.State, damage error, read func(*logstate.State) error) error {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	if r.Closed() != nil || r.Visible() != stale {
		return vfs.ErrRetired
	}
	if r.unchanged(r.Meta()) {
		return damage // a writer records a flush in the meta file before it frees a file
	}
	if err := r.reload(); err != nil {
		return err
	}
	err := read(r.Visible())
	before, hadPlace := blamed(stale, damage)
	now, hasPlace := blamed(r.Visible(), err)
	if hasPlace && (!hadPlace || now != before) {
		return vfs.ErrRetired
	}
	return err
}

// blamed returns the salt of the segment in which err places damage. ok is false if there is none.
func blamed(s *logstate.State, err error) (salt uint64, ok bool) {
	damage, isDamage := errors.AsType[*errs.CorruptError](err)
	for _, table := range s.Tables {
		if isDamage && table.Segment.Path == damage.File {
			return table.Segment.Salt, true
		}
	}
	return 0, false
}
