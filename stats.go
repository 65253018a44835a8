package lowtide

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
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

	// Encrypted is true if the store has a key, and nothing is plain: PlainFiles is false, and
	// PlainSnapshots and PlainCopies are zero. Once the log has been compacted, the store must
	// also see the snapshots: beside it, or as Retention.Snapshots.
	Encrypted bool `json:"encrypted"`
	// PlainEntries is the most live entries that are not encrypted. Membership
	// entries never are, and do not count once the others have been encrypted.
	PlainEntries uint64 `json:"plain_entries"`
	// PlainFiles is true while some file of the store may hold a plain entry or stable
	// value, live or deleted.
	PlainFiles bool `json:"plain_files"`
	// PlainSnapshots counts the node's snapshots that are known to be plain, and PlainCopies
	// the plain copies of its state that lowtide has left beside the store. A store
	// with a key looks for both at least every ten seconds, and a read-only one at Open.
	PlainSnapshots int `json:"plain_snapshots"`
	PlainCopies    int `json:"plain_copies"`
	// CopiesKept names those of the copies that may hold the only good data, and says why. The
	// store removes the others.
	CopiesKept string `json:"copies_kept,omitempty"`
	// KeyFingerprint identifies the key that opens the store, if that is one of StaticKeys.
	KeyFingerprint string `json:"key_fingerprint,omitempty"`
	// DataKeys counts the store's data keys. It is zero if the store has no key.
	DataKeys int `json:"data_keys"`
	// OlderKeyEntries is the most live entries that are not under the newest data key,
	// but under an older one.
	OlderKeyEntries uint64 `json:"older_key_entries"`
	// Rekeying is true while the store encrypts again what older data keys encrypted, until
	// no file holds any of that.
	Rekeying bool `json:"rekeying"`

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
	// Flushes counts the flushes of the log, which writes can share.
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
	state, space, verified := s.log.Visible(), s.contents.Space(), s.contents.Verified()
	stats := Stats{
		FirstIndex: state.Log.First(), LastIndex: state.Log.Last(), Entries: state.Log.Entries(),
		Segments: space.Segments, DiskBytes: space.Disk, LiveBytes: space.Live, ReclaimableBytes: space.Dead,
		SpareBytes: space.Spare, MappedBytes: space.Mapped,
		RequestedMark: state.Marks.Requested, EffectiveMark: state.Marks.Effective, Barrier: state.Marks.Barrier,
		CorruptReads: s.log.CorruptReads(), Verifications: verified.Checks, VerifyFailure: verified.Failure,
	}
	s.addEncryption(&stats, state)
	if s.readOnly() {
		return stats
	}

	j := s.journal.Counters()
	stats.Commits, stats.WrittenBytes, stats.Flushes = j.Frames, j.WrittenBytes, j.Flushes
	stats.MissedSpares, stats.DroppedTailBytes = j.MissedSpares, j.DroppedTailBytes
	stats.WriteInProgress, stats.Failure = s.journal.WriteInProgress(), errs.Text(s.Err())

	r := s.retention.Status()
	stats.KeptBy, stats.CeilingUnmet = r.KeptBy, r.CeilingUnmet
	stats.SnapshotRequests, stats.SnapshotFailure = r.SnapshotRequests, r.SnapshotFailure
	stats.Passes, stats.FreedBytes, stats.PassFailure, stats.NoSpace = r.Passes, r.FreedBytes, r.PassFailure, r.NoSpace
	return stats
}

// addEncryption says how much is not yet encrypted as it should be.
func (s *Store) addEncryption(stats *Stats, state *logstate.State) {
	ring, beside := s.contents.KeyRing(), s.contents.PlainBeside()
	stats.KeyFingerprint, stats.DataKeys, stats.Rekeying = ring.Fingerprint.String(), ring.DataKeys(), ring.Rekeying
	stats.PlainEntries, stats.OlderKeyEntries = ring.Left(state)
	stats.PlainFiles = ring.Mixed || stats.DataKeys == 0
	stats.PlainSnapshots, stats.PlainCopies = beside.Snapshots, len(beside.Copies)
	stats.Encrypted = !stats.PlainFiles && beside.Snapshots == 0 && len(beside.Copies) == 0 && !beside.Unseen
	var kept []string
	for _, c := range beside.Copies {
		if c.KeptBecause != "" {
			kept = append(kept, fmt.Sprintf("%s (%s)", c.Path, c.KeptBecause))
		}
	}
	stats.CopiesKept = strings.Join(kept, ", ")
}

const defaultMetricsInterval = 5 * time.Second

// RunMetrics reports the figures in Stats, the disk's free space and the age of the
// oldest entry to raft's go-metrics sink, under raft.lowtide, until ctx ends or the
// store is closed. It does so at once and then at every interval; zero means 5 s.
// Run it on a goroutine of its own.
//
// Timings and batch sizes are reported whether it runs or not.
func (s *Store) RunMetrics(ctx context.Context, interval time.Duration) {
	if interval <= 0 {
		interval = defaultMetricsInterval
	}
	every := func(report func()) {
		for ticks := time.Tick(interval); ; {
			report()
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			case <-s.contents.Config.Life.Done():
				return
			}
		}
	}
	// The figures that need the disk are taken apart from the rest, which must go on
	// being reported when it hangs.
	var probing sync.WaitGroup
	defer probing.Wait()
	probing.Go(func() { every(s.reportProbes) })
	var before Stats
	every(func() {
		now := s.Stats()
		s.reportStats(before, now)
		before = now
	})
}

// reportProbes leaves out a figure that it cannot get, since a zero would mislead.
func (s *Store) reportProbes() {
	if free, err := s.log.FreeDisk(); err == nil {
		s.metrics.Gauge("freeDiskBytes", float32(free))
	}
	if age, err := s.contents.OldestAge(); err == nil {
		s.metrics.Gauge("oldestEntrySeconds", float32(age.Seconds()))
	}
}

func (s *Store) reportStats(before, now Stats) {
	var lostHolds float32
	holds := s.Holds()
	for _, hold := range holds {
		lostHolds += oneIf(hold.Lost)
	}
	for name, value := range map[string]float32{
		"firstIndex":       float32(now.FirstIndex),
		"lastIndex":        float32(now.LastIndex),
		"entries":          float32(now.Entries),
		"segments":         float32(now.Segments),
		"diskBytes":        float32(now.DiskBytes),
		"liveBytes":        float32(now.LiveBytes),
		"reclaimableBytes": float32(now.ReclaimableBytes),
		"spareBytes":       float32(now.SpareBytes),
		"mappedBytes":      float32(now.MappedBytes),
		"requestedMark":    float32(now.RequestedMark),
		"effectiveMark":    float32(now.EffectiveMark),
		"markLag":          float32(now.RequestedMark - now.EffectiveMark),
		"barrier":          float32(now.Barrier),
		"plainEntries":     float32(now.PlainEntries),
		"plainFiles":       oneIf(now.PlainFiles),
		"plainSnapshots":   float32(now.PlainSnapshots),
		"plainCopies":      float32(now.PlainCopies),
		"dataKeys":         float32(now.DataKeys),
		"olderKeyEntries":  float32(now.OlderKeyEntries),
		"rekeying":         oneIf(now.Rekeying),
		"holds":            float32(len(holds)),
		"lostHolds":        lostHolds,
		"ceilingUnmet":     oneIf(now.CeilingUnmet != ""),
		"failed":           oneIf(now.Failure != ""),
		"passFailed":       oneIf(now.PassFailure != ""),
		"snapshotFailed":   oneIf(now.SnapshotFailure != ""),
		"verifyFailed":     oneIf(now.VerifyFailure != ""),
		"noSpace":          oneIf(now.NoSpace),
		"writeInProgress":  float32(now.WriteInProgress) / float32(time.Millisecond),
		"droppedTailBytes": float32(now.DroppedTailBytes),
	} {
		s.metrics.Gauge(name, value)
	}
	for name, increase := range map[string]uint64{
		"commits":          now.Commits - before.Commits,
		"writtenBytes":     now.WrittenBytes - before.WrittenBytes,
		"flushes":          now.Flushes - before.Flushes,
		"missedSpares":     now.MissedSpares - before.MissedSpares,
		"passes":           now.Passes - before.Passes,
		"freedBytes":       now.FreedBytes - before.FreedBytes,
		"snapshotRequests": now.SnapshotRequests - before.SnapshotRequests,
		"verifications":    now.Verifications - before.Verifications,
		"corruptReads":     now.CorruptReads - before.CorruptReads,
	} {
		s.metrics.Count(name, float32(increase))
	}
}

func oneIf(set bool) float32 {
	if set {
		return 1
	}
	return 0
}
