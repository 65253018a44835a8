package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// sight is all that a store shows.
type sight struct {
	entries     []entry
	first, last uint64
	commit      uint64
	history     []lowtide.Configuration
	stats       lowtide.Stats
	stable      stableState
}

func look(store *storetest.Store) (*sight, error) {
	s := &sight{stats: store.Stats(), stable: stableState{holds: store.Holds()}}
	var errs [5]error
	errs[0] = store.Walk(0, math.MaxUint64, func(log *raft.Log, stored time.Time) error {
		s.entries = append(s.entries, entry{Log: *log, stored: stored})
		return nil
	})
	s.first, errs[1] = store.FirstIndex()
	s.last, errs[2] = store.LastIndex()
	s.commit = store.Inside.Log.CommitIndex()
	s.history, errs[3] = store.ConfigurationHistory()
	s.stable.keys, errs[4] = store.Keys()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return s, s.checkEdges(store)
}

// checkEdges asks for the indexes on both sides of every run of entries.
func (s *sight) checkEdges(store *storetest.Store) error {
	for i, e := range s.entries {
		var absent []uint64
		if i == 0 || s.entries[i-1].Index != e.Index-1 {
			absent = append(absent, e.Index-1)
		}
		if i == len(s.entries)-1 || s.entries[i+1].Index != e.Index+1 {
			absent = append(absent, e.Index+1)
		}
		for _, index := range absent {
			if err := store.GetLog(index, new(raft.Log)); err == nil {
				return fmt.Errorf("GetLog finds entry %d, which a walk does not", index)
			} else if !errors.Is(err, raft.ErrLogNotFound) {
				return err
			}
		}
	}
	return nil
}

// difference is why a sight is not some state. Building its text is put off,
// since most are never reported.
type difference func() string

func differs(format string, args ...any) difference {
	return func() string { return fmt.Sprintf(format, args...) }
}

// matchLog returns want with the store's choice of mark, or how they differ.
func (s *sight) matchLog(want logState, historyLost bool) (logState, difference) {
	stats := s.stats
	if stats.EffectiveMark < want.effective.lo || stats.EffectiveMark > want.effective.hi ||
		stats.RequestedMark != want.requested || stats.Barrier != want.barrier {
		return want, differs("marks are %d, %d and %d, want effective %v, requested %d, barrier %d",
			stats.EffectiveMark, stats.RequestedMark, stats.Barrier, want.effective, want.requested, want.barrier)
	}
	want = want.marked(stats.EffectiveMark)
	first, last := want.bounds()
	if n := len(want.entries); s.first != first || s.last != last || len(s.entries) != n || stats.Entries != uint64(n) {
		return want, differs("the log is %d-%d with %d entries, want %d-%d with %d", s.first, s.last, len(s.entries), first, last, n)
	}
	for i, e := range want.entries {
		if got := &s.entries[i]; !got.equal(e) {
			return want, differs("entry %d of term %d stored at %v is not entry %d of term %d stored at %v", got.Index, got.Term, got.stored, e.Index, e.Term, e.stored)
		}
	}
	if s.commit != want.commit {
		return want, differs("the commit index is %d, want %d", s.commit, want.commit)
	}
	if historyLost && !s.hasHistory(want.history) {
		want.history = without(want.entries, func(e *entry) bool { return e.servers == nil })
	}
	if !s.hasHistory(want.history) {
		return want, differs("the history is %v, want %v", s.history, want.history)
	}
	return want, nil
}

func (e *entry) String() string { return fmt.Sprintf("{%d %d}", e.Index, e.Term) }

func (e *entry) equal(other *entry) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return e.Index == other.Index && e.Term == other.Term && e.Type == other.Type && e.stored.Equal(other.stored) &&
		e.AppendedAt.Equal(other.AppendedAt) && same(e.Data, other.Data) && same(e.Extensions, other.Extensions)
}

func (s *sight) hasHistory(want []*entry) bool {
	return slices.EqualFunc(s.history, want, func(got lowtide.Configuration, e *entry) bool {
		return got.Index == e.Index && got.Term == e.Term && slices.Equal(got.Servers, e.servers)
	})
}

// matchStable allows the holds below overrun to have been marked lost.
func (s *sight) matchStable(want stableState, overrun uint64) bool {
	return maps.EqualFunc(s.stable.keys, want.keys, bytes.Equal) &&
		slices.EqualFunc(s.stable.holds, want.holds, func(got, want lowtide.Hold) bool {
			want.Lost = want.Lost || got.Lost && want.Index < overrun
			return got == want
		})
}

// adopt finds the sight among logs[from..to] and among stables, and makes it the
// model's present.
func (m *model) adopt(s *sight, from, to int, stables []stableState) error {
	if !slices.ContainsFunc(stables, func(want stableState) bool { return s.matchStable(want, max(m.overrun, s.first, s.stats.Barrier)) }) {
		return fmt.Errorf("the keys and holds are %v, want one of %v", s.stable, stables)
	}
	m.stables = slices.Concat([]stableState{s.stable}, m.stables[1:])

	var differences []difference
	for i := from; i <= to; i++ {
		found, differ := s.matchLog(m.logs[i], m.historyLost)
		if differ == nil {
			m.logs = slices.Clone(m.logs)
			m.logs[i], m.now, m.oldest = found, i, i
			return nil
		}
		differences = append(differences, differ)
	}
	text := "the log is in no state that it may be in:"
	for _, differ := range differences {
		text += "\n  " + differ()
	}
	return errors.New(text)
}

func (s stableState) String() string {
	var text string
	for _, key := range slices.Sorted(maps.Keys(s.keys)) {
		text += fmt.Sprintf("%s=%.16x ", key, s.keys[key])
	}
	return text + fmt.Sprint(s.holds)
}

// checkHolds confirms that no hold below first passes for honoured.
func (s *sight) checkHolds(first uint64) error {
	for _, hold := range s.stable.holds {
		if !hold.Lost && max(hold.Index, 1) < first {
			return fmt.Errorf("hold %q at %d is not marked lost, and nothing can be kept below %d", hold.Name, hold.Index, first)
		}
	}
	return nil
}

// tag starts each stamp in a payload.
const tag = "\xfeentry\xfd:"

// payload returns size bytes that repeat a stamp, so that any remnant of them
// can be traced.
func payload(id, size uint64) []byte {
	stamp := binary.BigEndian.AppendUint64([]byte(tag), id^stampMask)
	return bytes.Repeat(stamp, int(size)/len(stamp)+1)[:size]
}

// stampMask keeps zeros out of a stamp, so that a torn one names no entry.
const stampMask = 0xa5a5a5a5a5a5a5a5

// checkErased confirms that no file has a stamp of an entry that is not live.
func (w *world) checkErased(disk *simdisk.Disk) error {
	w.run.EraseChecks++
	live := map[uint64]bool{}
	for _, e := range w.model.log().entries {
		live[e.Term] = true
	}
	for _, name := range disk.Files(storePath) {
		data, err := disk.ReadFile(name)
		if err != nil {
			return err
		}
		// A stamp between two tags is whole.
		for rest, found := data, true; found; {
			_, rest, found = bytes.Cut(rest, []byte(tag))
			if len(rest) < 8 || !bytes.HasPrefix(rest[8:], []byte(tag)) {
				continue
			}
			if id := binary.BigEndian.Uint64(rest) ^ stampMask; !live[id] && name != w.damaged {
				return fmt.Errorf("after Erase, %s has bytes of the dead entry of term %d at offset %d", name, id, len(data)-len(rest))
			}
		}
	}
	return nil
}
