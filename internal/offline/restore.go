package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// restoredSegmentSize is small, since a store keeps the slots of its active segment in memory.
const restoredSegmentSize = 16 << 20

// Restored describes the node that Restore made.
type Restored struct {
	Manifest
	// Founding is the new membership entry, which follows the last entry that was kept.
	Founding *raft.Log
}

// Restore makes the first node of a new cluster in dir. After an error, dir is as it was.
func Restore(ctx context.Context, fsys vfs.FS, in io.Reader, dir string, target Target) (restored Restored, err error) {
	if err := target.validate(); err != nil {
		return restored, err
	}
	if dir == "" {
		return restored, errors.New("the directory's name is empty")
	}
	d, err := claim(fsys, dir)
	if err != nil {
		return restored, err
	}
	restored, err = d.read(ctx, in, target)
	if err == nil && d.swap != nil {
		err = d.commit()
	}
	if err != nil {
		return restored, errors.Join(err, d.abandon(err))
	}
	_ = d.release() // the node is whole and durable, and a marker that stays is in nobody's way
	return restored, nil
}

// read makes a node of each attempt in the backup, up to the one that counts.
func (d *destination) read(ctx context.Context, in io.Reader, target Target) (Restored, error) {
	r, err := newArchiveReader(cancellable{ctx, in})
	if err != nil {
		return Restored{}, err
	}
	for {
		founding, err := d.attempt(ctx, r, target)
		if !errors.Is(err, errRestart) {
			return Restored{r.manifest, founding}, err
		}
	}
}

// attempt reads one attempt, and returns the node's new membership.
func (d *destination) attempt(ctx context.Context, r *archiveReader, target Target) (*raft.Log, error) {
	m, err := r.Manifest()
	if err != nil {
		return nil, err
	}
	err = d.begin(m)
	if errors.Is(err, errComplete) && d.wasCutOff() {
		return d.confirm(ctx, r, target, err)
	} else if err != nil {
		return nil, err
	}
	return d.fill(ctx, r, target)
}

// fill writes the log, a stable store that lies apart, and the snapshot.
func (d *destination) fill(ctx context.Context, r *archiveReader, target Target) (*raft.Log, error) {
	m := r.manifest
	files := m.Layout.Under(d.dir)
	if err := d.checkRoom(files.Snapshots, m.StateSize); err != nil {
		return nil, err
	}
	log := logBuild(r, target)
	if err := copyLog(ctx, r, log, d.swap.FS, d.swap.Copy); err != nil {
		return nil, err
	}
	if err := log.compare(ctx, d.swap.FS, d.swap.Copy); err != nil {
		return nil, err
	}
	founding := log.Ending.Added
	if files.Stable != "" {
		if err := stableBuild(r, founding.Term).Run(ctx, d.fs, files.Stable); err != nil {
			return nil, err
		}
	}
	if m.Layout.nested() {
		files.Snapshots = filepath.Join(d.swap.Copy, snapdir.Dir)
	}
	if err := d.makeDir(files.Snapshots); err != nil {
		return nil, err
	}
	snapshot, err := r.Snapshot()
	if snapshot == nil {
		return founding, err
	}
	err = snapdir.Import(d.fs, files.Snapshots, *snapshot)
	return founding, r.explain(err)
}

// checkRoom passes what it cannot tell. The restore then fails cleanly.
func (d *destination) checkRoom(snapshots string, need int64) error {
	free, err := d.fs.Free(snapshots)
	if err != nil { // it is not there yet
		free, err = d.fs.Free(filepath.Dir(snapshots))
	}
	if err == nil && free < need {
		return fmt.Errorf("%w: the snapshot needs %d bytes in %s, which has %d",
			vfs.ErrNoSpace, need, filepath.Dir(snapshots), free)
	}
	return nil
}

// logBuild plans the store of the log that comes next in r, all but its ending.
func logBuild(r *archiveReader, target Target) *Build {
	index, term := r.manifest.Base()
	base := logstate.Snapshot{Index: index, Term: term}
	// The usual segments take fewer flushes, and do for no more entries than a small one can hold.
	var to StoreOutput
	if r.manifest.Entries > restoredSegmentSize/format.RecordHeaderSize {
		to.SegmentSize = restoredSegmentSize
	}
	return &Build{
		From: backupSource(r), To: to,
		Keep: WholeLog, Until: target, Grain: time.Second, Status: Status{Entries: r.manifest.Entries},
		Footing: &Footing{From: base, Snapshots: []logstate.Snapshot{base}},
	}
}

// stableBuild plans the stable store that comes next in r.
func stableBuild(r *archiveReader, term uint64) *Build {
	b := &Build{From: stableSource(r), To: StoreOutput{}, Ending: Ending{Term: term}}
	if r.manifest.Layout.StableIsBolt {
		b.To = BoltOutput{}
	}
	return b
}

// copyLog makes the store of logBuild at path. Only the entries show what its ending must be.
func copyLog(ctx context.Context, r *archiveReader, b *Build, fsys vfs.FS, path string) (err error) {
	defer b.abort(&err)
	if err := b.copyTo(ctx, fsys, path); err != nil {
		return err
	}
	m := r.manifest
	last := m.First + b.Done - 1
	if refusal := b.Until.checkWithin(m, last, r.first); refusal != nil {
		return cmp.Or(r.Finish(checkSums), refusal) // a later attempt may have the point
	}
	_, baseTerm := m.Base()
	// One more jump for each entry that is left out gives every point terms of its own.
	founding := b.Until.founding(last, max(r.term, baseTerm, m.Term)+(m.Last()-last)*termJump)
	b.Ending = Ending{Added: founding, Term: founding.Term}
	if m.Layout.Stable != "" {
		b.Footing.Term, b.Ending.Term = founding.Term, 0
	}
	return b.finish()
}

// checkWithin refuses a point that the backup does not have. last is the entry before the
// first one that passes it, and first the time of the backup's first entry, if any.
func (t Target) checkWithin(m Manifest, last uint64, first time.Time) error {
	base, _ := m.Base()
	if t.ToIndex > m.Last() {
		return fmt.Errorf("the backup ends at index %d, before %s", m.Last(), t.point())
	}
	earliest := max(base, 1)
	if last >= earliest && (t.ToIndex == 0 || t.ToIndex >= earliest) && (last >= m.First || t.takenBy(m.Snapshot.ID)) {
		return nil
	}
	when := ""
	if m.First == earliest {
		when = ", of " + first.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Errorf("%s is too far back: this backup goes back to index %d%s. For more, use an older one",
		t.point(), earliest, when)
}
