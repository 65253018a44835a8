package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
)

// ReaddressedSuffix is what the name of the old store gains.
const ReaddressedSuffix = storedir.ReaddressedSuffix

// Readdress is the plan to give a node's members new addresses. No index, term or suffrage changes.
// The steps are each atomic, and each is found done or not by the next run:
//
//  1. If the log has a membership to change, a copy of the store is built and read back.
//  2. The vote changes, as decideVote says.
//  3. Each snapshot gets a new description.
//  4. The copy is swapped in, and the vote takes its final form.
type Readdress struct {
	Moves []Move `json:"members"`
	// Entries has the indexes of the memberships that change, and Snapshots the IDs of the snapshots.
	Entries   List[uint64] `json:"entries"`
	Snapshots List[string] `json:"snapshots"`
	// Candidate is the vote as it is to be stored, if that changes.
	Candidate Name `json:"vote,omitempty"`
	// Found is the node's snapshots.
	Found *Snapshots `json:"-"`

	build        Build
	descriptions map[string]*snapdir.Meta
	first, final string // the candidate
}

// OpenToReaddress opens a store without a key, to be read in large pieces. With locked, its node is kept out.
func (f Files) OpenToReaddress(ctx context.Context, locked bool) (*Source, error) {
	if locked {
		return f.open(ctx, lockStore, loadStore, addStable)
	}
	return f.open(ctx, loadStore, addStable)
}

// PlanReaddress reads all of a node, and refuses one that is damaged or could not start.
func (s *Source) PlanReaddress(ctx context.Context, wanted raft.Configuration) (*Readdress, error) {
	snapshots, err := s.ownSnapshots()
	if err != nil {
		return nil, err
	}
	base, err := snapshots.newestSound(ctx, s.stage("checking the snapshot"))
	if err != nil {
		return nil, err
	}
	if len(snapshots.Rejected) > 0 {
		bad := snapshots.Rejected[0]
		return nil, errs.Corruptf(snapshots.Dir, 0, "snapshot %s cannot be used, so move it away first: %s", bad.ID, bad.Problem)
	}
	r := &Readdress{Found: snapshots, descriptions: map[string]*snapdir.Meta{}}
	r.build = Build{
		From: s, To: StoreOutput{SegmentSize: restoredSegmentSize}, Keep: WholeLog, Grain: time.Second,
		Edits: map[uint64][]byte{},
		Holds: s.Holds, Marks: s.Marks, History: s.History.Items, Suffix: ReaddressedSuffix, Report: s.reportStages,
	}
	memberships, err := r.readLog(ctx, base)
	if err != nil {
		return nil, err
	}
	present := base.Configuration
	if n := len(memberships); n > 0 && memberships[n-1].Index > base.Index {
		present, _ = confdb.Membership(memberships[n-1])
	}
	if len(present.Servers) == 0 {
		return nil, errors.New("neither the newest snapshot nor the log after it has a membership")
	}
	book, moves, err := decideMoves(present.Servers, wanted.Servers)
	if err != nil {
		return nil, err
	}
	r.Moves = moves
	if err := cmp.Or(r.planEntries(book, memberships), r.planSnapshots(book), r.planVote()); err != nil {
		return nil, err
	}
	if len(r.Entries) > 0 {
		err = s.checkOutside(snapshots.Dir, "readdress")
	}
	return r, err
}

// readLog returns the membership entries. On the way it sizes the copy, and judges the node as that will be judged.
func (r *Readdress) readLog(ctx context.Context, base Snapshot) (memberships []*raft.Log, err error) {
	s, b := r.build.From, &r.build
	found, err := b.measure(ctx, true)
	if err != nil {
		return nil, err
	}
	node, err := s.node(r.Found)
	if err != nil {
		return nil, err
	}
	b.Footing = new(s.footing(node, base.Last()))
	return found.memberships, b.judge(s, found)
}

func (r *Readdress) planEntries(book addresses, memberships []*raft.Log) error {
	for _, entry := range memberships {
		old, _ := confdb.Membership(entry)
		moved, err := book.apply(old, entry.Type != raft.LogConfiguration)
		if err != nil {
			return err
		}
		if moved != nil {
			r.Entries = append(r.Entries, entry.Index)
			r.build.Edits[entry.Index] = raft.EncodeConfiguration(*moved)
		}
	}
	return nil
}

func (r *Readdress) planSnapshots(book addresses) error {
	for _, snapshot := range r.Found.Listed {
		moved, err := book.apply(snapshot.Configuration, snapshot.Version == 0)
		if err != nil {
			return err
		}
		if moved == nil {
			continue
		}
		about := snapshot.stored.Meta
		about.Configuration = *moved
		if len(about.Peers) > 0 {
			about.Peers = confdb.EncodePeers(*moved)
		}
		r.Snapshots, r.descriptions[snapshot.ID] = append(r.Snapshots, snapshot.ID), &about
	}
	return nil
}

func (r *Readdress) planVote() error {
	return r.build.From.StableStore().eachKey(func(key string, value []byte) error {
		if key != format.VoteCandidateKey {
			return nil
		}
		r.first, r.final = decideVote(string(value), r.Moves)
		if r.final != string(value) {
			r.Candidate = Name(r.final)
		}
		return nil
	})
}

// Apply carries the plan out, and returns where the old stores are kept.
func (r *Readdress) Apply(ctx context.Context) (kept []string, err error) {
	s, b := r.build.From, &r.build
	setVote := func(candidate string) error {
		old, err := s.setCandidate(ctx, candidate)
		if old != "" {
			kept = append(kept, old)
		}
		return err
	}
	copiesLog := len(r.Entries) > 0
	copiesVote := copiesLog && s.Apart == nil
	if copiesVote {
		b.Ending.Candidate = r.final
	}
	if copiesLog {
		defer b.abort(&err)
		if err := b.prepare(ctx, s.FS, s.Path); err != nil {
			return nil, err
		}
	}
	err = setVote(r.first)
	for _, snapshot := range r.Found.Listed {
		if err == nil {
			err = snapdir.Redescribe(s.FS, snapshot.stored.Path, r.descriptions[snapshot.ID])
		}
	}
	if err == nil && copiesLog {
		err = b.swapIn()
		kept = append(kept, b.Kept)
	}
	if err == nil && r.first != r.final && !copiesVote {
		err = setVote(r.final)
	}
	if err != nil {
		err = fmt.Errorf("%w. Some addresses may have changed, so run this again before the node starts", err)
	}
	return kept, err
}

// setCandidate makes a candidate durable in the stable store, which is locked. A bolt file is
// replaced for that, and kept.
func (s *Source) setCandidate(ctx context.Context, candidate string) (kept string, err error) {
	stable := s.StableStore()
	if candidate == "" {
		return "", nil
	}
	if stable.Format == StoreFormat {
		files, err := meta.Open(s.FS, stable.Path)
		if err != nil {
			return "", err
		}
		return "", errors.Join(files.Set(format.VoteCandidateKey, []byte(candidate)), files.Close())
	}
	_ = stable.Close() // nothing was written, and an earlier call may have replaced the file
	stable, err = s.openStable(ctx, true)
	if err != nil {
		return "", err
	}
	defer stable.Close()
	info, err := stable.readInfo()
	if err != nil || info.Vote != nil && info.Vote.Candidate == Name(candidate) {
		return "", err
	}
	b, err := stable.Rewrite(ctx, ReaddressedSuffix)
	if err != nil {
		return "", err
	}
	b.Ending.Candidate = candidate
	err = b.Run(ctx, s.FS, stable.Path)
	return b.Kept, err
}
