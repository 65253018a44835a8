package lowtide

import (
	"cmp"
	"time"

	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
)

// Stats is a store's state at one moment. Counters start from zero at Open.
type Stats struct {
	// FirstIndex and LastIndex bound the log, which has Entries entries.
	FirstIndex uint64 `json:"first_index"`
	LastIndex  uint64 `json:"last_index"`
	Entries    uint64 `json:"entries"`

	// Segments counts the files that hold entries, live or dead.
	Segments int `json:"segments"`
	// DiskBytes is the size of all of the store's files.
	DiskBytes int64 `json:"disk_bytes"`
	// LiveBytes is what the live entries take, estimated from the mean entry
	// size of each segment.
	LiveBytes int64 `json:"live_bytes"`
	// ReclaimableBytes is what dead entries take, estimated in the same way.
	ReclaimableBytes int64 `json:"reclaimable_bytes"`
	// SpareBytes is the size of the files waiting to become segments.
	SpareBytes int64 `json:"spare_bytes"`
	// MappedBytes is the size of the mappings used for reading.
	MappedBytes int64 `json:"mapped_bytes"`

	// RequestedMark is the index below which raft asked to delete the log.
	RequestedMark uint64 `json:"requested_mark"`
	// EffectiveMark is the index below which the log is deleted. It never
	// passes RequestedMark.
	EffectiveMark uint64 `json:"effective_mark"`
	// Barrier is the index below which no floor or hold keeps anything, because
	// entries there may never have been committed.
	Barrier uint64 `json:"barrier"`
	// KeptBy names the floor, hold or follower that keeps EffectiveMark below
	// RequestedMark.
	KeptBy string `json:"kept_by,omitempty"`
	// CeilingUnmet names a ceiling that the store is over, and says why.
	CeilingUnmet string `json:"ceiling_unmet,omitempty"`
	// SnapshotFailure is why the last snapshot that the store asked for failed.
	SnapshotFailure string `json:"snapshot_failure,omitempty"`

	// Encrypted is true once the store has been opened for writing with Options.Keys.
	Encrypted bool `json:"encrypted"`
	// PlainEntries is the most live entries that are not encrypted. Membership
	// entries never are, and do not count once Purge has encrypted the others.
	PlainEntries uint64 `json:"plain_entries"`
	// PlainFiles is true while some file may hold a plain entry or stable value,
	// live or deleted. If the store was ever plain, that is until a Purge has finished.
	PlainFiles bool `json:"plain_files"`

	// Failure is the text of Store.Err.
	Failure string `json:"failure,omitempty"`
	// WriteInProgress is how long the write or flush of the log that is under way
	// has taken so far. It is zero between them, and grows while the disk hangs.
	WriteInProgress time.Duration `json:"write_in_progress_ns"`
	// PassFailure is why the last cleaning pass failed, if it did.
	PassFailure string `json:"pass_failure,omitempty"`
	// NoSpace is true from an append that got ErrNoSpace to one that works.
	NoSpace bool `json:"no_space"`
	// CorruptReads counts the reads that found damage.
	CorruptReads uint64 `json:"corrupt_reads"`
	// VerifyFailure is what the last check for Options.VerifyInterval found: the first
	// damage, or why it could not read the store.
	VerifyFailure string `json:"verify_failure,omitempty"`
	// DroppedTailBytes is the size of the torn write that Open dropped.
	DroppedTailBytes int64 `json:"dropped_tail_bytes"`

	// Commits counts the frames written, and WrittenBytes their size.
	Commits      uint64 `json:"commits"`
	WrittenBytes uint64 `json:"written_bytes"`
	// Flushes counts the flushes of the log, which commits can share.
	Flushes uint64 `json:"flushes"`
	// MissedSpares counts the segments that began on a file made on the spot.
	MissedSpares uint64 `json:"missed_spares"`
	// Passes counts the cleaning passes, and FreedBytes the size of the segment
	// files that they removed.
	Passes     uint64 `json:"passes"`
	FreedBytes uint64 `json:"freed_bytes"`
	// SnapshotRequests counts the snapshots that ceilings asked raft for.
	SnapshotRequests uint64 `json:"snapshot_requests"`
	// Verifications counts the checks for Options.VerifyInterval that have ended.
	Verifications uint64 `json:"verifications"`
}

// Stats returns the store's state. It does no I/O and waits for none, and works
// after a failure and after Close.
func (s *Store) Stats() Stats {
	state := s.log.Visible()
	verified := cmp.Or(s.verified.Load(), &verified{})
	stats := Stats{
		FirstIndex: state.Log.First(), LastIndex: state.Log.Last(), Entries: state.Log.Entries(),
		RequestedMark: state.Marks.Requested, EffectiveMark: state.Marks.Effective, Barrier: state.Marks.Barrier,
		CorruptReads: s.log.CorruptReads(), Verifications: verified.checks, VerifyFailure: verified.failure,
	}
	stats.setPlain(state, s.log.Meta().Ring())
	if s.readOnly != nil {
		stats.setSpace(s.readOnly.Space())
		return stats
	}
	stats.setSpace(s.journal.Space())

	j := s.journal.Counters()
	stats.Commits, stats.WrittenBytes, stats.Flushes = j.Commits, j.WrittenBytes, j.Flushes
	stats.MissedSpares, stats.DroppedTailBytes = j.MissedSpares, j.DroppedTailBytes
	stats.WriteInProgress = s.journal.WriteInProgress()
	if err := s.Err(); err != nil {
		stats.Failure = err.Error()
	}

	r := s.retention.Status()
	stats.KeptBy, stats.CeilingUnmet = r.KeptBy.String(), r.CeilingUnmet
	stats.SnapshotRequests, stats.SnapshotFailure = r.SnapshotRequests, r.SnapshotFailure
	stats.Passes, stats.FreedBytes, stats.PassFailure, stats.NoSpace = r.Passes, r.FreedBytes, r.PassFailure, r.NoSpace
	return stats
}

func (s *Stats) setSpace(space journal.Space) {
	s.Segments, s.DiskBytes, s.LiveBytes, s.ReclaimableBytes = space.Segments, space.Disk, space.Live, space.Dead
	s.SpareBytes, s.MappedBytes = space.Spare, space.Mapped
}

// setPlain says how much of a log with the given key ring is not encrypted.
func (s *Stats) setPlain(state *logstate.State, encodedRing []byte) {
	ring, err := seal.DecodeRing(encodedRing)
	if err != nil {
		s.PlainFiles, s.PlainEntries = true, state.Log.Entries()
		return
	}
	s.Encrypted, s.PlainFiles = true, ring.Mixed
	for e := range state.Log.All() {
		if !ring.Mixed || e.First > ring.PlainThrough {
			break
		}
		s.PlainEntries += min(uint64(e.Count-1), ring.PlainThrough-e.First) + 1
	}
}
