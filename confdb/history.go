package confdb

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// History is the membership entries that the log has or had, oldest first. It
// is immutable.
//
// Each change is stamped with the end of the frame that caused it, and a frame
// at or before the stamp changes nothing. So replay may start before the point
// at which the history was saved.
type History format.History

// Batch describes an append.
type Batch struct {
	End         format.Position
	Slots       []format.Slot // of all its entries, ascending
	Memberships []*raft.Log
	// InLog reports whether the log, before the append, reached down to index.
	// Items below that are what prefix deletes and wipes left.
	InLog func(index uint64) bool
}

// Appended returns the history after an append. It drops the items that were
// overwritten, and those from the batch's first index on that the log no longer
// has: they belong to a log that was abandoned.
func (h History) Appended(b Batch) History {
	first := b.Slots[0].Index
	if n := len(h.Items); len(b.Memberships) == 0 && (n == 0 || h.Items[n-1].Index < first) {
		return h
	}
	return h.change(b.End, b.Memberships, func(index uint64) bool {
		_, overwritten := slices.BinarySearchFunc(b.Slots, index, func(s format.Slot, i uint64) int {
			return cmp.Compare(s.Index, i)
		})
		return overwritten || index >= first && !b.InLog(index)
	})
}

// Revoked returns the history after a truncation or a middle delete.
func (h History) Revoked(end format.Position, from, to uint64) History {
	return h.change(end, nil, func(index uint64) bool { return from <= index && index <= to })
}

// With returns the history with entry added, if it is a membership entry that
// the history can keep. It serves to rebuild a history from the log.
func (h History) With(entry *raft.Log) History {
	data, ok := itemData(entry)
	if !ok {
		return h
	}
	at, _ := slices.BinarySearchFunc(h.Items, entry.Index, func(m format.Membership, i uint64) int {
		return cmp.Compare(m.Index, i)
	})
	items := slices.Insert(slices.Clone(h.Items), at, format.Membership{Index: entry.Index, Term: entry.Term, Data: data})

	// The oldest give way.
	size := format.ImageHeaderSize + format.HistoryFixedSize
	for i, item := range slices.Backward(items) {
		size += format.MembershipFixedSize + len(item.Data)
		if size > capacity {
			items = items[i+1:]
			break
		}
	}
	return History{Changed: h.Changed, Items: items}
}

// itemData returns what the history keeps of entry. An item has no type, so the
// membership of an older protocol is kept in the present encoding.
func itemData(entry *raft.Log) ([]byte, bool) {
	if format.RecordSize(entry) > maxRecord {
		return nil, false
	}
	configuration, ok := Membership(entry)
	if !ok {
		return nil, false
	}
	if entry.Type == raft.LogConfiguration {
		return bytes.Clone(entry.Data), true
	}
	data := raft.EncodeConfiguration(configuration)
	return data, len(data) <= maxRecord
}

func (h History) change(end format.Position, add []*raft.Log, drop func(index uint64) bool) History {
	if !h.Changed.Before(end) {
		return h
	}
	next := History{Changed: end}
	next.Items = slices.DeleteFunc(slices.Clone(h.Items), func(item format.Membership) bool { return drop(item.Index) })
	if len(add) == 0 && len(next.Items) == len(h.Items) {
		return h
	}
	for _, entry := range add {
		next = next.With(entry)
	}
	return next
}
