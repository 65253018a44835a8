package offline

import (
	"context"
	"errors"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
)

// DamagedSuffix is what the name of a damaged store gains when a repair sets it aside.
const DamagedSuffix = storedir.DamagedSuffix

// errRingLost keeps a repair from making a store that would pass ciphertext off as entries.
var errRingLost = errors.New("the log is encrypted, and both files that had its data key are lost: " +
	"remove this node from the cluster, and add it again empty")

// Repair is the plan to rebuild a surveyed store from a cut of it.
type Repair struct {
	Cut
	From     *Source
	Snapshot Snapshot

	footing *Footing // nil for a node that is known not to start
}

// PlanRepair plans the repair of a surveyed store.
func (s *Source) PlanRepair(start Start) (Repair, error) {
	r := Repair{Cut: s.Cut(start.From), From: s, Snapshot: start.From}
	if s.Apart != nil {
		r.LosesData = r.Lost != nil || s.Survey.KeysLost || s.Survey.SomeKeysLost
	}
	r.LosesData = r.LosesData || start.Missing != nil || start.Problem != ""
	if start.CanStart {
		r.footing = &start.footing
	}
	return r, s.checkOutside(start.Dir, "repair")
}

// Apply carries the repair out, and returns where the damaged store is kept.
func (r Repair) Apply(ctx context.Context) (kept string, err error) {
	b := r.build(DamagedSuffix)
	if r.From.Survey.VoteLost {
		b.Ending.Term, err = r.readWithoutMeta(ctx, b.Keep)
		if err != nil {
			return "", err
		}
	}
	err = b.Run(ctx, r.From.FS, r.From.Path)
	return b.Kept, err
}

// readWithoutMeta goes through the kept entries of a store that has lost its meta file. It returns the term
// to give the store, since raft expects none of its entries to be from a term after its own.
func (r Repair) readWithoutMeta(ctx context.Context, keep Range) (term uint64, err error) {
	err = r.From.walk(keep, func(entry Entry) error {
		if r.From.Survey.KeysLost && seal.LooksSealed(entry.Data) {
			return errRingLost
		}
		term = max(term, entry.Term)
		return ctx.Err()
	})
	if r.From.Apart != nil { // which has the term
		return 0, err
	}
	return max(term, r.Snapshot.Term), err
}

func (r Repair) build(suffix string) *Build {
	// A membership after the snapshot's own is dropped, or in the log.
	isLater := func(item format.Membership) bool { return item.Index > r.Snapshot.ConfigurationIndex }
	b := &Build{
		From: r.From, Keep: Range{First: 1, Last: 0}, Holds: r.Holds, Suffix: suffix,
		History: slices.DeleteFunc(slices.Clone(r.From.History.Items), isLater),
		Footing: r.footing, Report: r.From.reportStages,
		To: StoreOutput{survey: true}, // the disk may just have lost something
	}
	if r.Keep != nil {
		b.Keep, b.Entries = *r.Keep, r.Keep.Last-r.Keep.First+1
	}
	b.NeededBytes = r.From.Survey.leastRoom(b.Keep)
	return b
}

// leastRoom is the least that a copy of some entries and all keys takes. A repair is tried even
// where it may not fit.
func (s *Survey) leastRoom(keep Range) int64 {
	need := smallFilesRoom + s.values.Bytes()
	for key, value := range s.Keys {
		need += format.ValueHeaderSize + int64(len(key)+len(value))
	}
	for sp := range s.spans.readable(keep) {
		for _, slot := range sp.slots() {
			need += int64(slot.Size) + format.IndexedSize + format.FrameHeaderSize
		}
	}
	return need
}
