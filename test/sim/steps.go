package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// open closes the store if it is open, and opens it with new options. lazy is
// the sync policy, kib the segment size, and strict makes the disk act as Windows.
// key turns encryption on or changes the key, and without it the key stays. From service on,
// the key has no fingerprint, as with a key management service. In the first step, single
// starts from an empty store whose small files are not doubled, as earlier releases made them.
func (w *world) open(s step) error {
	if w.store != nil {
		if err := w.close(); err != nil {
			return err
		}
	} else if s.has("single") {
		if err := w.createSingle(); err != nil {
			return err
		}
	}
	w.opts = lowtide.Options{
		Sync: lowtide.SyncPolicy(s.args["lazy"]), WriteMode: lowtide.WriteSyscall + lowtide.WriteMode(s.args["mmap"]),
		SegmentSize: int64(cmp.Or(s.args["kib"], 64)) << 10, Spares: cmp.Or(int(s.args["spares"]), -1),
		MaxMappedBytes: int64(s.args["fewmaps"]), Retention: w.opts.Retention,
	}
	w.key, w.service = cmp.Or(s.args["key"], w.key), w.service || s.has("service")
	w.disk.SetStrict(s.has("strict"))
	w.run.States-- // nothing has crashed
	return w.restart(crash{})
}

func (w *world) createSingle() error {
	create := func(name string, payload []byte) error {
		spec := meta.SpecOf(w.disk, storePath, name)
		spec.Doubled = false
		file, err := meta.CreatePair(spec, 1, format.BlockSize, payload)
		if err != nil {
			return err
		}
		return file.Close()
	}
	w.created = true
	return errors.Join(
		w.disk.MkdirAll(storePath),
		create(format.MetaName, format.Meta{Ready: true}.Append(nil)),
		create(format.KeysName, format.Keys{}.Append(nil)),
	)
}

// append stores n entries from at on, with gap indexes between them, and in
// reverse with back. The first is a membership entry with member=1, and one
// that does not decode with member=2. With brim, a single entry is sized to leave
// the active segment no room for another frame.
func (w *world) append(s step) error {
	size := s.args["size"]
	for _, segment := range w.store.Segments() {
		if s.has("brim") && segment.Active {
			size = uint64(max(0, segment.Size-segment.Length-format.FrameHeaderSize-format.RecordHeaderSize-maxExtensions-w.sealOverhead()))
		}
	}
	var batch []*entry
	var logs []*raft.Log
	for i := range max(1, s.args["n"]) {
		e := w.newEntry(s.args["at"]+i*(1+s.args["gap"]), size)
		if i == 0 && s.has("member") {
			e.Type, e.Data = raft.LogConfiguration, []byte{0xc1}
			clear(e.Extensions) // it is never sealed, so it must have no stamp
		}
		if i == 0 && s.args["member"] == 1 {
			e.servers = []raft.Server{{ID: raft.ServerID(fmt.Sprint(e.Term)), Address: raft.ServerAddress(bytes.Repeat([]byte("a"), 150))}}
			e.Data = raft.EncodeConfiguration(raft.Configuration{Servers: e.servers})
		}
		batch, logs = append(batch, e), append(logs, &e.Log)
	}
	if s.has("back") {
		slices.Reverse(logs)
	}

	first := batch[0].Index
	if w.refuses(first) {
		if w.store.StoreLogs(logs) == nil {
			return fmt.Errorf("entry %d follows on from deleted entries, and is accepted", first)
		}
		return w.call(effect{}, func() error { return nil }, nil) // nothing has changed
	}

	e, log, wipes := effect{needsRoom: true}, w.model.log(), false
	_, last := log.bounds()
	switch {
	case len(log.entries) == 0:
	case w.belief.closesGaps && first > last+1:
		w.belief.hidden = max(w.belief.hidden, first)
		log, e.wipesBelow = log.givenUpBelow(first), first
		e.byRules = []logState{log}
	case w.belief.putOff && first <= last:
		log, e.wipesBelow, wipes = w.rules().wiped(log), max(last+1, w.rules().barrier(log)), true
		e.byRules = []logState{log}
	}
	if end := log.gapEnd(batch); end != 0 && log.effective.lo < log.requested {
		// What only floors and holds keep goes before a gap opens.
		log.barrier = max(log.barrier, end)
		log = rules{holds: w.model.stable().holds}.apply(log)
		if len(log.entries) == 0 {
			log.effective = exactly(log.requested)
		}
		log = log.marked(log.effective.lo)
		e.byRules = append(e.byRules, log)
	}
	e.logs = []logState{log.appended(batch, w.staged)}
	e.believe = func(b *belief, succeeded bool) {
		if succeeded {
			*b = belief{closesGaps: b.closesGaps, hidden: min(b.hidden, first)}
			return
		}
		if wipes && len(w.model.log().entries) == 0 {
			b.wiped(last)
		}
		b.truncated = b.truncated || w.isRafts() && b.deleted != 0 && first <= b.deleted
	}
	return w.call(e, func() error { return w.store.StoreLogs(logs) }, nil)
}

// maxExtensions is less than the smallest frame.
const maxExtensions = 50

func (w *world) newEntry(index, size uint64) *entry {
	w.serial++
	e := &entry{Log: raft.Log{Index: index, Term: w.serial}, stored: w.now}
	if size > 0 {
		e.Data = payload(e.Term, size)
	}
	if e.Term%5 == 0 {
		e.Type, e.Extensions, e.AppendedAt = raft.LogBarrier, payload(e.Term, size%maxExtensions), w.now.Add(time.Hour)
	}
	return e
}

// stage stages a commit index.
func (w *world) stage(s step) error {
	w.staged = s.args["at"]
	return w.store.StageCommitIndex(w.staged)
}

// delete calls DeleteRange. If that fails on the end of raft's log, the process must end.
func (w *world) delete(s step) error {
	from, to, log := s.args["from"], s.args["to"], w.model.log()
	if from <= to {
		w.list()
	}
	_, last := log.bounds()
	store, fatal := w.store, w.isRafts() && len(log.entries) > 0 && from <= last && last <= to
	var halted bool
	var callErr error
	err := w.call(w.deletion(from, to), func() error {
		halted, callErr = storetest.Halts(func() error { return store.DeleteRange(from, to) })
		return callErr
	}, nil)
	switch {
	case err != nil:
		return err
	case halted != (fatal && callErr != nil):
		return fmt.Errorf("the process ends (%t) after a deletion that gave %w", halted, callErr)
	case halted && w.store == store:
		return w.restart(w.randomCrash())
	}
	return nil
}

// deletion returns what DeleteRange should do.
func (w *world) deletion(from, to uint64) (e effect) {
	log := w.model.log()
	first, last := log.bounds()
	if len(log.entries) == 0 || from > to || to < first || from > last {
		return effect{logs: []logState{log}}
	}
	if first < w.belief.hidden {
		log, e.wipesBelow = log.givenUpBelow(w.belief.hidden), w.belief.hidden
		e.byRules = []logState{log}
	}
	after, rafts := w.belief, w.isRafts()
	firstLeft, lastLeft := log.bounds()
	switch whole := from <= first && to >= last; {
	case to < firstLeft:
	case whole && after.asked:
		log, after.asked, after.putOff = w.rules().apply(log), false, true
	case whole:
		log, e.wipesBelow = w.rules().wiped(log), max(e.wipesBelow, lastLeft+1, w.rules().barrier(log))
		after.wiped(lastLeft)
	case to >= last:
		log = log.revoked(from, to).lowered(from)
		if rafts {
			after.asked, after.putOff, after.deleted, after.truncated = false, false, to, true
		}
	case from <= max(first, log.requested):
		log.requested = max(log.requested, to+1)
		log = w.rules().apply(log)
	default:
		log = log.revoked(from, to)
	}
	e.logs = []logState{log}
	e.believe = func(b *belief, succeeded bool) {
		if succeeded {
			*b = after
		}
	}
	return e
}

// set gives the key in the step's word a new value.
func (w *world) set(s step) error {
	w.serial++
	rafts := s.word == "CurrentTerm" || s.word == "LastVoteTerm" || s.word == "LastVoteCand"
	stamp, size := fmt.Appendf(nil, "%7d.", w.serial), int(s.args["size"])/8*8+8
	if !rafts {
		stamp = append(stamp, valueTag...)
	}
	value := bytes.Repeat(stamp, size/len(stamp)+1)[:size]
	small := rafts && len(value) <= 1024
	e := effect{stables: []stableState{w.model.stable().withKey(s.word, value)}, needsRoom: !small}
	return w.call(e, func() error { return w.store.Set([]byte(s.word), value) }, nil)
}

// hold places the hold in the step's word, or confirms that the store refuses to.
func (w *world) hold(s step) error {
	hold, stable := lowtide.Hold{Name: s.word, Index: s.args["at"]}, w.model.stable()
	first, _ := w.model.log().bounds()
	backwards := slices.ContainsFunc(stable.holds, func(h lowtide.Hold) bool { return h.Name == hold.Name && !h.Lost && h.Index > hold.Index })
	do := func() error { return w.store.Hold(hold.Name, hold.Index) }
	if backwards || hold.Index < max(first, w.model.log().barrier) || w.opts.Retention.Snapshots == nil {
		if do() == nil {
			return fmt.Errorf("hold %q is accepted at %d", hold.Name, hold.Index)
		}
		return nil
	}
	return w.call(effect{stables: []stableState{stable.withHold(hold)}, needsRoom: true}, do, nil)
}

// release removes the hold in the step's word.
func (w *world) release(s step) error {
	e := effect{stables: []stableState{w.model.stable().withoutHold(s.word)}}
	return w.call(e, func() error { return w.store.Release(s.word) }, nil)
}

// retain sets the retention policy, with ages in seconds. Floors and holds need
// snapshots=1.
func (w *world) retain(s step) error {
	// A hold that binds keeps the snapshot store in place.
	listed := w.opts.Retention.Snapshots != nil && slices.ContainsFunc(w.model.stable().holds, func(h lowtide.Hold) bool { return !h.Lost })
	w.opts.Retention = lowtide.Retention{
		KeepForSnapshots: s.has("keep"), MinEntries: s.args["entries"], Erase: s.has("erase"),
		MinAge: time.Duration(s.args["minage"]) * time.Second, MaxAge: time.Duration(s.args["maxage"]) * time.Second,
		MaxBytes: int64(s.args["maxkib"]) << 10, MinFreeDisk: int64(s.args["freekib"]) << 10,
	}
	if s.has("snapshots") || listed {
		w.opts.Retention.Snapshots = snapshotStore{}
	}
	return w.setRetention()
}

func (w *world) setRetention() error {
	if w.opts.Retention.Snapshots != nil {
		w.opts.Retention.Snapshots = snapshotStore{world: w} // not the one that this forked from
	}
	w.list()
	var e effect
	if r, log := w.rules(), w.model.log(); r.barrier(log) > log.barrier {
		e.byRules, e.wipesBelow = []logState{r.apply(log)}, r.barrier(log)
	}
	return w.call(e, func() error { return w.store.SetAnyRetention(w.opts.Retention) }, nil)
}

// list notes that the store lists the snapshots.
func (w *world) list() {
	w.listed = nil
	if w.opts.Retention.Snapshots != nil {
		w.listed = w.snapshots
	}
}

// snapshot adds a snapshot and keeps the newest two. A foreign one was installed
// from another node, and disagrees with the log.
func (w *world) snapshot(s step) error {
	meta := &raft.SnapshotMeta{Index: s.args["at"]}
	if e := w.model.log().at(meta.Index); e != nil && !s.has("foreign") {
		meta.Term = e.Term
	}
	w.snapshots = append([]*raft.SnapshotMeta{meta}, w.snapshots[:min(1, len(w.snapshots))]...)
	return nil
}

// clean runs a periodic pass, or Purge.
func (w *world) clean(s step) error {
	stats := w.store.Stats()
	erase, seals := w.opts.Retention.Erase, w.key != 0 && (stats.PlainFiles || stats.Rekeying || stats.DataKeys > 1)
	e := effect{byRules: []logState{w.rules().apply(w.model.log())}, wipesBelow: w.rules().barrier(w.model.log()), needsRoom: erase || seals}
	return w.call(e, func() error {
		if s.verb == "purge" {
			return w.store.Purge(context.Background())
		}
		return w.store.Tick()
	}, func() error {
		w.model.recorded()
		if seals {
			if err := w.checkResealed(s.verb == "purge"); err != nil {
				return err
			}
		}
		if !erase {
			return nil
		}
		if err := w.checkErased(w.disk); err != nil {
			return err
		}
		if err := w.checkErased(keepNone(w.disk)); err != nil {
			return fmt.Errorf("if the power fails now: %w", err)
		}
		return nil
	})
}

// maintain makes a call that changes nothing that the store shows.
func (w *world) maintain(s step) error {
	switch s.verb {
	case "sync":
		return w.call(effect{}, w.store.Sync, func() error {
			w.model.durable = w.model.now
			return nil
		})
	case "verify":
		return w.call(effect{}, func() error { return w.store.Verify(context.Background()) }, nil)
	}
	return w.call(effect{}, func() error {
		w.store.Chores()
		return nil
	}, nil)
}

// wait lets time pass.
func (w *world) wait(s step) error {
	w.now = w.now.Add(time.Duration(s.args["seconds"]) * time.Second)
	return nil
}

// resize fills the disk but for kib, or makes room again.
func (w *world) resize(s step) error {
	capacity := int64(1 << 40)
	w.full = s.verb == "full"
	if w.full {
		capacity = w.disk.Used() + int64(s.args["kib"])<<10
	}
	w.disk.SetCapacity(capacity)
	return nil
}

// arm makes an operation fail, after so many others like it. The word is its
// kind, "change" or "any". The error is EIO, ENOSPC with nospace, or the end of
// the process with crash; partial is how much is done first.
func (w *world) arm(s step) error {
	w.fault = &s
	return nil
}

// crash ends the process, or cuts the power. With none, nothing unflushed
// survives the cut.
func (w *world) crash(s step) error {
	if s.has("none") {
		return w.restart(crash{cut: keepNone})
	}
	if s.verb == "cut" {
		return w.restart(seededCut(w.rng.Uint64()))
	}
	return w.restart(crash{evict: s.has("evict")})
}

// lose closes the store or, with crash, kills it. It then removes the file in the
// step's word, and opens the store again.
func (w *world) lose(s step) error {
	name := filepath.Join(storePath, s.word)
	if s.has("crash") {
		w.kill()
	} else if err := w.close(); err != nil {
		return err
	}
	if err := w.disk.Delete(name); err != nil {
		return err
	}
	w.harmed(name, 0)
	return w.restart(crash{})
}
