package offline

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lowtide/lowtide/internal/format"
)

// Info is what a little reading tells of a node.
type Info struct {
	Path    string `json:"path"`
	Format  Format `json:"format"`
	Damaged bool   `json:"damaged"`

	// VoteLost says that Term and Vote are unknown, or out of date.
	VoteLost bool   `json:"vote_lost"`
	Term     uint64 `json:"term"`
	Vote     *Vote  `json:"vote"`

	FirstIndex  uint64 `json:"first_index"`
	FirstTerm   uint64 `json:"first_term"`
	LastIndex   uint64 `json:"last_index"`
	LastTerm    uint64 `json:"last_term"`
	Entries     uint64 `json:"entries"`
	CommitIndex uint64 `json:"commit_index"`

	RequestedMark uint64     `json:"requested_mark"`
	EffectiveMark uint64     `json:"effective_mark"`
	Barrier       uint64     `json:"barrier"`
	Holds         List[Hold] `json:"holds"`
	Keys          List[Key]  `json:"keys"`

	Encryption
	Space
	Segments []SegmentSpace `json:"segments"`
	// Snapshots is for the result of DescribeSnapshots.
	Snapshots []SnapshotInfo `json:"snapshots,omitzero"`
}

// Vote is the last that the node cast.
type Vote struct {
	Term      uint64 `json:"term"`
	Candidate Name   `json:"candidate"`
}

// Key is one of the application's stable keys. It leaves the value out: applications keep secrets there.
type Key struct {
	Name  Name  `json:"name"`
	Bytes int64 `json:"bytes"`
}

// SnapshotInfo is what a snapshot's description says.
type SnapshotInfo struct {
	ID      Name   `json:"id"`
	Index   uint64 `json:"index"`
	Term    uint64 `json:"term"`
	TakenAt string `json:"taken_at,omitempty"`
	// Bytes is the size of the state, and DiskBytes that of the snapshot's files.
	Bytes      int64  `json:"bytes"`
	DiskBytes  int64  `json:"disk_bytes"`
	Compressed bool   `json:"compressed"`
	Encrypted  bool   `json:"encrypted"`
	Problem    string `json:"problem,omitempty"`
	Err        error  `json:"-"` // the Problem
}

// Absent counts the indexes in the gaps of a log that has entries.
func (i Info) Absent() uint64 { return i.LastIndex - i.FirstIndex + 1 - i.Entries }

// Info reads the ends of the log and the stable keys, around any damage that it meets there.
func (s *Source) Info(ctx context.Context) (Info, error) {
	info, err := s.readInfo()
	again, err := s.surveyAfter(ctx, err)
	if again {
		return s.readInfo()
	}
	return info, err
}

func (s *Source) readInfo() (info Info, err error) {
	info = Info{
		Path: s.Path, Format: s.Format, Damaged: len(s.Damage()) > 0, VoteLost: s.VoteLost(),
		FirstIndex: s.Bounds.First, LastIndex: s.Bounds.Last, Entries: s.Entries, CommitIndex: min(s.Commit, s.Bounds.Last),
		RequestedMark: s.Marks.Requested, EffectiveMark: s.Marks.Effective, Barrier: s.Marks.Barrier,
	}
	for _, h := range s.Holds {
		info.Holds = append(info.Holds, holdOf(h))
	}
	info.FirstTerm, err = s.termAt(s.Bounds.First)
	if err == nil {
		info.LastTerm, err = s.termAt(s.Bounds.Last)
	}
	if err == nil {
		info.Encryption, err = s.Encryption()
	}
	if err == nil {
		info.Space, info.Segments, err = s.space()
	}
	if err != nil {
		return info, err
	}
	stable := s.StableStore()
	ring := ringOf(stable.KeyRing)
	if s.manifest != nil {
		info.Term = s.manifest.Term
	}
	if s.manifest != nil && s.manifest.Layout.Stable != "" {
		ring = ringOf(s.manifest.StableRing)
	}
	var vote Vote
	err = stable.eachKey(func(key string, value []byte) error {
		switch key {
		case format.TermKey:
			info.Term = format.Number(value)
		case format.VoteTermKey:
			vote.Term = format.Number(value)
		case format.VoteCandidateKey:
			vote.Candidate = Name(value)
		default:
			info.Keys = append(info.Keys, Key{Name(key), int64(ring.ValueSize(value))})
		}
		return nil
	})
	if vote.Candidate != "" {
		info.Vote = &vote
	}
	slices.SortFunc(info.Keys, func(a, b Key) int { return cmp.Compare(a.Name, b.Name) })
	return info, err
}

// DescribeSnapshots reads no state, and needs no key. It gives nil for a node whose snapshots are not named.
func (s *Source) DescribeSnapshots() ([]SnapshotInfo, error) {
	if s.Snapshots == "" && s.Format != BackupFormat {
		return nil, nil
	}
	found, err := s.FindSnapshots()
	if err != nil {
		return nil, err
	}
	list := []SnapshotInfo{}
	for _, one := range found.All {
		info := SnapshotInfo{
			ID: Name(one.ID), Index: one.Index, Term: one.Term, Bytes: one.Size, DiskBytes: s.snapshotBytes(one),
			Compressed: one.Container != nil && one.Container.Compressed, Encrypted: one.Sealed() && !one.HoldsPlain(),
		}
		if taken, ok := TakenAt(one.ID); ok {
			info.TakenAt = taken.UTC().Format(time.RFC3339)
		}
		if one.Problem != nil {
			info.Err, info.Problem = one.Problem, strings.TrimPrefix(one.Problem.Error(), "lowtide: ")
		}
		list = append(list, info)
	}
	return list, nil
}
