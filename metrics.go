package lowtide

import (
	"context"
	"sync"
	"time"

	"github.com/lowtide/lowtide/internal/logstate"
)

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
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	// The figures that need the disk are taken apart from the rest, which must go on
	// being reported when it hangs.
	var probing sync.WaitGroup
	defer probing.Wait()
	probes := make(chan struct{}, 1)
	defer close(probes)
	probing.Go(func() {
		for range probes {
			s.reportProbes()
		}
	})
	for before := (Stats{}); ; {
		if len(probes) == 0 {
			probes <- struct{}{}
		}
		now := s.Stats()
		s.reportStats(before, now)
		before = now
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		case <-s.life.Done():
			return
		}
	}
}

// reportProbes leaves out a figure that it cannot get, since a zero would mislead.
func (s *Store) reportProbes() {
	if free, err := s.log.FreeDisk(); err == nil {
		s.metrics.Gauge("freeDiskBytes", float32(free))
	}
	if age, err := s.oldestAge(); err == nil {
		s.metrics.Gauge("oldestEntrySeconds", float32(age.Seconds()))
	}
}

// oldestAge returns how long ago the log's first entry was stored, or zero if there is none.
func (s *Store) oldestAge() (age time.Duration, err error) {
	now := time.Now().UnixNano()
	if s.readOnly == nil {
		now = s.journal.Now()
	}
	err = s.log.Try(func(state *logstate.State) error {
		if state.Log.Empty() {
			return nil
		}
		slot, err := state.Log.Seek(state.Log.First()).At(0)
		age = time.Duration(max(0, now-slot.Clock))
		return err
	})
	return age, err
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
