package offline

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	// DamagedSuffix is what the damaged directory's name gains.
	DamagedSuffix = ".damaged"
	// TermKey is the stable key of raft's current term.
	TermKey = format.TermKey

	batchBytes = 1 << 20
	// workingRoom is for the small files, the reserves and an unfilled segment.
	workingRoom = 1 << 20
)

// errRingLost keeps a repair from making a store that would pass ciphertext off as entries.
var errRingLost = errors.New("the log is encrypted, and both files that had its data key are lost: remove this node from the cluster, and add it again empty")

// Repair is a plan with what it was made from.
type Repair struct {
	Cut
	Survey   *Survey
	Snapshot Snapshot
	// Added, if set, is an entry to follow the kept ones. The node's term rises to its term.
	Added *raft.Log
}

// Apply builds the repaired store beside s.Path, reads it back, and swaps it in. It
// returns where the damaged one is kept. Until the swap, that one is not touched.
func (r Repair) Apply(ctx context.Context, s *storedir.Swap, progress Progress) (kept string, err error) {
	defer func() { err = errors.Join(err, s.Abort()) }()
	if err := r.Build(ctx, s, progress); err != nil {
		return "", err
	}
	return s.Commit(DamagedSuffix)
}

// Build is Apply up to the swap. It closes the survey.
func (r Repair) Build(ctx context.Context, s *storedir.Swap, progress Progress) error {
	if err := r.checkRoom(s.FS, filepath.Dir(s.Path)); err != nil {
		return err
	}
	if err := r.build(ctx, s.FS, s.Copy, progress); err != nil {
		return err
	}
	if err := r.check(ctx, s.FS, s.Copy); err != nil {
		return err
	}
	return r.Survey.Close() // Windows renames nothing that is mapped
}

func (r Repair) checkRoom(fs vfs.FS, dir string) error {
	need := int64(workingRoom)
	for key, value := range r.Survey.Keys {
		need += format.ValueHeaderSize + int64(len(key)+len(value))
	}
	for _, sp := range r.Survey.spans {
		for _, slot := range sp.slots {
			if r.Keep != nil && r.Keep.First <= slot.Index && slot.Index <= r.Keep.Last {
				need += int64(slot.Size) + format.IndexedSize + format.FrameHeaderSize
			}
		}
	}
	free, err := fs.Free(dir)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // the copy fails cleanly if there is no room
	}
	if err == nil && free < need {
		err = fmt.Errorf("%w: the new store needs at least %d bytes in %s, which has %d", vfs.ErrNoSpace, need, dir, free)
	}
	return err
}

func (r Repair) build(ctx context.Context, fs vfs.FS, path string, progress Progress) error {
	store, err := private.NewCopy(path, lowtide.Options{}, private.Env{FS: fs, Manual: true})
	if err != nil {
		return err
	}
	history := r.historyBeforeLog()
	var term uint64
	if err = store.Adopt(r.Survey.Flags, r.Survey.Ring); err == nil {
		term, err = r.copyEntries(ctx, store, &history, progress)
	}
	if err == nil && r.Added != nil {
		history, term = history.With(r.Added), r.Added.Term
		err = store.AppendAt([]*raft.Log{r.Added}, r.Added.AppendedAt)
	}
	if err == nil {
		err = r.copyKeys(store, term)
	}
	if err == nil {
		err = store.Journal.Meta().SetHolds(r.Holds)
	}
	if err := errors.Join(err, store.Close()); err != nil {
		return err
	}
	return saveHistory(fs, path, history)
}

// historyBeforeLog returns the items that the kept entries will not bring back.
func (r Repair) historyBeforeLog() confdb.History {
	return confdb.History{Items: slices.DeleteFunc(slices.Clone(r.Survey.History.Items), func(item format.Membership) bool {
		// One after the snapshot's own configuration is dropped, or in the log.
		return item.Index > r.Snapshot.ConfigurationIndex || r.Keep != nil && item.Index >= r.Keep.First
	})}
}

// copyEntries appends the kept entries with their ages, adds the membership entries
// among them to history, and returns their highest term.
func (r Repair) copyEntries(ctx context.Context, store *private.Store, history *confdb.History, progress Progress) (term uint64, err error) {
	if r.Keep == nil {
		return 0, nil
	}
	store.Journal.StageCommitIndex(min(r.Survey.Commit, r.Keep.Last))
	var batch []*raft.Log
	var size int64
	var stored time.Time
	flush := func() error {
		err := store.AppendAt(batch, stored)
		batch, size = batch[:0], 0
		return errors.Join(err, ctx.Err())
	}
	err = r.Survey.Walk(*r.Keep, func(entry Entry) error {
		if r.Survey.VoteLost && r.Survey.KeysLost && seal.LooksSealed(entry.Data) {
			return errRingLost
		}
		if size >= batchBytes || !entry.Stored.Equal(stored) {
			if err := flush(); err != nil {
				return err
			}
			progress(int64(entry.Index-r.Keep.First), int64(r.Keep.Last-r.Keep.First))
		}
		batch, size, stored = append(batch, entry.Log), size+format.RecordSize(entry.Log), entry.Stored
		*history, term = history.With(entry.Log), max(term, entry.Term)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return term, flush()
}

// copyKeys makes up for a lost term with the highest that the node is known to
// have seen, since raft expects none of its entries to be from a later one.
func (r Repair) copyKeys(store *private.Store, logTerm uint64) error {
	keys := maps.Clone(r.Survey.Keys)
	if term := max(logTerm, r.Snapshot.Term); (r.Survey.VoteLost || r.Added != nil) && term > Number(keys[TermKey]) {
		keys[TermKey] = binary.BigEndian.AppendUint64(nil, term)
	}
	return store.SetKeys(keys)
}

// Number returns the number that SetUint64 stored as value, or zero.
func Number(value []byte) uint64 {
	if len(value) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// saveHistory replaces the history of the closed store at path.
func saveHistory(fs vfs.FS, path string, history confdb.History) error {
	files, err := meta.Read(fs, path)
	if err != nil {
		return err
	}
	history.Changed = files.End().Flushed
	spec := meta.PairSpec{FS: fs, Path: filepath.Join(path, format.HistoryName), Magic: format.HistoryMagic}
	file, err := meta.CreatePair(spec, files.ID(), confdb.FileSize/2, format.History(history).Append(nil))
	if err != nil {
		return err
	}
	return file.Close()
}

// check reads the copy back: the disk under it has just lost something.
func (r Repair) check(ctx context.Context, fs vfs.FS, path string) error {
	built, err := ReadSurvey(ctx, fs, path, func(int64, int64) {})
	if err != nil {
		return err
	}
	var want []Run
	if r.Keep != nil {
		want = []Run{{Range: *r.Keep, Sound: true}}
	}
	if r.Added != nil {
		if want == nil {
			want = []Run{{Range: Range{First: r.Added.Index}, Sound: true}}
		}
		want[0].Last = r.Added.Index
	}
	if len(built.Damage) > 0 || !slices.Equal(built.Runs(), want) {
		err = fmt.Errorf("the new store in %s does not read back as it was written: the disk may be failing", path)
	}
	return errors.Join(err, built.Close())
}
