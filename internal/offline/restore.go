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
	restored.Manifest, err = readBackup(ctx, in, func(r *archiveReader, m Manifest) error {
		err := d.begin(m)
		if err == nil {
			restored.Founding, err = d.fill(ctx, r, target)
		} else if errors.Is(err, errComplete) && d.wasCutOff() {
			restored.Founding, err = d.confirm(ctx, r, target, err)
		}
		return err
	})
	if err == nil && d.swap != nil {
		err = d.commit()
	}
	if err != nil {
		return restored, errors.Join(err, d.abandon(err))
	}
	_ = d.release() // the node is whole and durable, and a marker that stays is in nobody's way
	return restored, nil
}

// fill writes one attempt of the backup to the destination.
func (d *destination) fill(ctx context.Context, r *archiveReader, target Target) (*raft.Log, error) {
	m := r.manifest
	files := m.Layout.Under(d.dir)
	free, err := d.fs.Free(files.Snapshots)
	if err != nil { // it is not there yet
		free, err = d.fs.Free(filepath.Dir(files.Snapshots))
	}
	if err == nil && free < m.StateSize {
		return nil, fmt.Errorf("%w: the snapshot needs %d bytes in %s, which has %d",
			vfs.ErrNoSpace, m.StateSize, filepath.Dir(files.Snapshots), free)
	}
	b, plan := logBuild(r, target)
	if err := b.fill(ctx, d.swap); err != nil {
		return nil, err
	}
	if files.Stable != "" {
		if err := stableBuild(r, plan.added.Term).Run(ctx, d.fs, files.Stable); err != nil {
			return nil, err
		}
	}
	if m.Layout.nested() {
		files.Snapshots = filepath.Join(d.swap.Copy, snapdir.Dir)
	}
	if err := d.makeDir(files.Snapshots); err != nil {
		return nil, err
	}
	return plan.added, r.Finish(func(file snapdir.File) error { return snapdir.Import(d.fs, files.Snapshots, file) })
}

// logBuild makes the store of the log that comes next in r.
func logBuild(r *archiveReader, target Target) (*Build, *restorePlan) {
	m := r.manifest
	plan := &restorePlan{Target: target, stream: r, last: m.Last()}
	b := &Build{
		From: backupSource(r), To: StoreOutput{SegmentSize: restoredSegmentSize},
		Keep: WholeLog, Edit: plan.edit, End: plan.end, Grain: time.Second, Status: Status{Entries: m.Entries},
	}
	index, term := m.Base()
	base := logstate.Snapshot{Index: index, Term: term}
	b.Footing = &Footing{From: base, Snapshots: []logstate.Snapshot{base}}
	if m.Layout.Stable != "" {
		b.End = func(term uint64) (Ending, error) {
			ending, err := plan.end(term)
			b.Footing.Term, ending.Term = ending.Term, 0
			return ending, err
		}
	}
	return b, plan
}

// stableBuild makes the stable store that comes next in r.
func stableBuild(r *archiveReader, term uint64) *Build {
	m := r.manifest
	b := &Build{
		From: stableSource(r),
		To:   StoreOutput{}, End: func(uint64) (Ending, error) { return Ending{Term: term}, nil },
	}
	if m.Layout.StableIsBolt {
		b.To = BoltOutput{}
	}
	return b
}

// restorePlan cuts a backup as it arrives, since a stream cannot be searched for the point.
type restorePlan struct {
	Target
	stream *archiveReader
	first  time.Time // when the backup's first entry was stored
	last   uint64    // the last entry to keep, as far as is known
	added  *raft.Log
	// addedAt, if set, is when an earlier run made that entry.
	addedAt time.Time
}

func (p *restorePlan) edit(entry Entry) (bool, error) {
	if entry.Index == p.stream.manifest.First {
		p.first = entry.Stored
	}
	if p.passes(entry.Log, entry.Stored) {
		p.last = min(p.last, entry.Index-1)
	}
	return entry.Index <= p.last, nil
}

func (p *restorePlan) end(term uint64) (Ending, error) {
	m := p.stream.manifest
	if refusal := p.checkWithin(m, p.last, p.first); refusal != nil {
		return Ending{}, cmp.Or(p.stream.Finish(checkSums), refusal) // a later attempt may have the point
	}
	_, baseTerm := m.Base()
	// One more jump for each entry that is left out gives every point terms of its own.
	p.added = p.founding(p.last, max(term, baseTerm, m.Term)+(m.Last()-p.last)*termJump)
	p.added.AppendedAt = cmp.Or(p.addedAt, p.added.AppendedAt)
	return Ending{Added: p.added, Term: p.added.Term}, nil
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
