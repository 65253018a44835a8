package lowtide

import (
	"errors"
	"slices"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/mapping"
	"github.com/lowtide/lowtide/internal/meta"
)

// A read-only store takes no lock, and its pins mean nothing to a writer in
// another process. So anything that it reads may be changing, and what looks
// like damage is believed only when the writer cannot have caused it.

const (
	// stillLooks is how often a load must fail with the meta file unchanged.
	stillLooks = 4
	// maxLooks bounds the attempts beside a writer that never pauses.
	maxLooks = 1000
)

// reload replaces the view with the writer's present state. The caller holds
// the commit lock, or is Open.
func (s *Store) reload() (err error) {
	var before *meta.Files
	for looks, still := 0, 0; looks < maxLooks && still < stillLooks; looks++ {
		var files *meta.Files
		if files, err = meta.Read(s.dir.FS, s.dir.Path); err == nil {
			err = s.load(files)
		}
		if !errors.Is(err, ErrCorrupt) {
			break
		}
		if still++; files != nil && (before == nil || files.End() != before.End()) {
			still = 0
		}
		before = files
	}
	return err
}

// load replaces the view with the log that files point at.
func (s *Store) load(files *meta.Files) error {
	r, err := s.recover(files)
	if err != nil {
		return err
	}
	// A meta file that a writer has changed since is no old copy.
	if err := r.checkMeta(); err != nil && s.unchanged(files) {
		return errors.Join(err, r.view.close())
	}
	unused := allocator.Measure(r.unused())
	s.unusedAtLoad.Store(&unused)
	s.meta.Store(files)
	s.visible.Store(r.view)
	if old := s.head.Swap(r.view); old != nil {
		return old.close()
	}
	return nil
}

// unchanged reports whether the meta file still records the end that files do.
func (s *Store) unchanged(files *meta.Files) bool {
	now, err := meta.Read(s.dir.FS, s.dir.Path)
	return err == nil && now.End() == files.End()
}

// secondOpinion judges damage that try found in stale. It reloads, and the damage
// stands only if its segment is still in use and try fails again. To have try
// run once more it gives mapping.ErrRetired.
func (s *Store) secondOpinion(stale *view, damage error, try func(*view) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() || s.visible.Load() != stale {
		return mapping.ErrRetired
	}
	suspect := stale.holding(damage)
	if s.unchanged(s.meta.Load()) {
		// The writer records a flush there before it frees a file.
		return damage
	}
	if err := s.reload(); err != nil {
		return err
	}
	fresh := s.visible.Load()
	err := try(fresh)
	if again := fresh.holding(err); again != nil && (suspect == nil || again.Segment.Salt != suspect.Segment.Salt) {
		return mapping.ErrRetired
	}
	return err
}

// holding returns the table of the segment that err blames, or nil.
func (v *view) holding(err error) *index.Table {
	damage, ok := errors.AsType[*CorruptError](err)
	if !ok {
		return nil
	}
	if i := slices.IndexFunc(v.tables, func(t *index.Table) bool { return t.Segment.Path == damage.File }); i >= 0 {
		return v.tables[i]
	}
	return nil
}
