package retention

// Raft keeps its own idea of where its log ends, and only an append that succeeds changes
// that. So it goes on believing in entries that it has deleted:
//
//   - When it has installed or restored a snapshot, it asks IsMonotonic and then wipes the
//     log, though it may have acknowledged entries past the snapshot. Only its next append
//     shows whether the snapshot has replaced the log: that append then leaves a gap. A
//     crash can also keep the wipe from coming at all. The wipe is wanted all the same,
//     since nothing else empties a raft.LogCache.
//   - When it has truncated the log, the append that is to replace those entries can fail.
//
// A log is raft's if the store holds raft's term, has had a configuration entry, or was
// asked IsMonotonic. Any other log is a plain map, gaps and all. In raft's:
//
//   - B1. The wipe that follows IsMonotonic is put off, except in Restore. A truncation, or an
//     append that continues the log, cancels it. An overwrite carries it out.
//   - B2. An append that leaves a gap gives up all below the gap: a snapshot covers those
//     entries, and they may never have been committed. This holds only if the log was raft's
//     at Open or IsMonotonic has been asked since, so that a tool can copy a log with a gap.
//   - B3. What lies below a gap at Open is hidden from raft, and goes with its next deletion.
//   - B4. No append follows on from deleted entries that no snapshot covers.

// belief is what the store has worked out about raft's idea of the log. Its methods are
// the steps of a state machine, and have no effect but their result.
type belief struct {
	closesGaps bool
	wipe       wipeState
	// deleted is where the log ended before a deletion took its end, until the next append.
	// truncated says that this was no wipe, so that only a later snapshot can cover it.
	deleted   uint64
	truncated bool
	// hidden is the index below which raft finds no entry.
	hidden uint64
}

type wipeState int

const (
	noWipe wipeState = iota
	wipeExpected
	wipePutOff
)

// appendPlan says what must happen to the log before a batch is stored.
type appendPlan int

const (
	justAppend appendPlan = iota
	dropBelow             // B2
	wipeFirst             // B1
	refuse                // B4
)

// bounds are those of a log, which is empty if exists is false.
type bounds struct {
	last   uint64
	exists bool
}

// atRest reports whether an append at first that continues the log concerns no rule.
func (b belief) atRest(first uint64) bool {
	return b.wipe == noWipe && b.deleted == 0 && first >= b.hidden
}

// resumes reports whether first follows on from deleted entries.
func (b belief) resumes(first uint64) bool {
	return b.deleted != 0 && first != 0 && first-1 == b.deleted
}

// plan decides about an append at first. snapshot is the index of the one that raft goes
// on from, or zero if that is not known.
func (b belief) plan(first uint64, log bounds, snapshot uint64) appendPlan {
	switch {
	case b.resumes(first) && snapshot < b.deleted && (b.truncated || snapshot != 0):
		return refuse
	case !log.exists:
		return justAppend
	case b.closesGaps && first > log.last && first-log.last > 1:
		return dropBelow
	case b.wipe == wipePutOff && first <= log.last:
		return wipeFirst
	}
	return justAppend
}

func (b belief) askedIsMonotonic() belief {
	b.closesGaps, b.wipe = true, wipeExpected
	return b
}

func (b belief) putOffWipe() belief {
	b.wipe = wipePutOff
	return b
}

func (b belief) wiped(last uint64) belief {
	b.wipe = noWipe
	if !b.truncated {
		b.deleted = last
	}
	return b
}

func (b belief) truncatedThrough(last uint64) belief {
	b.wipe, b.deleted, b.truncated = noWipe, last, true
	return b
}

// superseded follows the deletion of all that a snapshot has replaced, which is what a wipe is for.
func (b belief) superseded() belief {
	b.wipe = noWipe
	return b
}

func (b belief) hiding(below uint64) belief {
	b.hidden = max(b.hidden, below)
	return b
}

func (b belief) appended(first uint64) belief {
	return belief{closesGaps: b.closesGaps, hidden: min(b.hidden, first)}
}

// failedToAppend notes that a wipe which was to be followed by an overwrite was a truncation.
func (b belief) failedToAppend(first uint64) belief {
	b.truncated = b.truncated || b.deleted != 0 && first <= b.deleted
	return b
}
