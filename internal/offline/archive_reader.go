package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// archiveReader decodes a stream. Its methods are called in the order in which they stand here, until
// one gives an error. Each checks and skips what was left unread before it. After errRestart they start over.
type archiveReader struct {
	blocks
	manifest Manifest
	first    time.Time // when the first entry was stored, once that has been read
	index    uint64    // of the next entry
	term     uint64    // of the entry that was read last
	logKeys  bool      // the keys of the log's store come next, and then those of a stable store apart
}

// newArchiveReader reads the stream's header.
func newArchiveReader(in io.Reader) (*archiveReader, error) {
	r := &archiveReader{blocks: blocks{in: in}}
	return r, r.readHeader()
}

// Manifest reads what the backup holds.
func (r *archiveReader) Manifest() (Manifest, error) {
	r.err = nil // an earlier attempt's
	encoded, err := io.ReadAll(io.LimitReader(part{&r.blocks, kindManifest}, maxManifest+1))
	if err != nil {
		return Manifest{}, err
	}
	m, err := decodeManifest(encoded, r.version)
	if errors.Is(err, errs.ErrNewerFormat) {
		return Manifest{}, fmt.Errorf("the backup was %w", errs.ErrNewerFormat)
	} else if err != nil {
		return Manifest{}, r.damage("its manifest does not check out: %v", err)
	}
	r.manifest, r.index, r.term, r.logKeys = m, m.First, 0, m.Layout.Stable != ""
	return m, nil
}

// Entries visits the rest of the log in order, from an index on.
func (r *archiveReader) Entries(from uint64, visit func(Entry) error) error {
	var entry raft.Log
	ring := ringOf(r.manifest.KeyRing)
	for r.index <= r.manifest.Last() {
		item, err := r.item(r.index)
		if err != nil {
			return err
		}
		if err := r.decode(item[clockSize:], r.index, &entry); err != nil {
			return err
		}
		stored := time.Unix(0, int64(le.Uint64(item)))
		if r.index == r.manifest.First {
			r.first = stored
		}
		r.index++
		r.manifest.plain.addEntry(ring, &entry)
		if entry.Index < from {
			continue
		}
		if err := visit(Entry{Log: &entry, Stored: stored}); err != nil {
			return err
		}
	}
	return nil
}

func (r *archiveReader) decode(record []byte, index uint64, entry *raft.Log) error {
	base, baseTerm := r.manifest.Base()
	switch {
	case format.DecodeRecord(record, 0, index, entry) != nil:
		return r.damage("entry %d does not check out", index)
	case entry.Term > maxNumber:
		return r.damage("the term of entry %d is out of range", index)
	case index == base && entry.Term != baseTerm, index == base+1 && entry.Term < baseTerm:
		return r.damage("entry %d and the snapshot disagree in term", index)
	case entry.Term < r.term:
		return r.damage("%s", logstate.OutOfOrder(index-1, r.term, entry.Term).Cause())
	}
	r.term = entry.Term
	if err := checkMembership(entry); err != nil {
		return r.damage("%v", err)
	}
	return nil
}

// An item is an entry's clock and then its record.
const itemHead = clockSize + format.RecordHeaderSize

func itemSize(head []byte) int64 { return clockSize + (*format.RecordHeader)(head[clockSize:]).Size() }

// item returns the next item, and copies it only if it spans blocks.
func (r *archiveReader) item(index uint64) (item []byte, err error) {
	if r.kind == kindLog && len(r.unread) >= itemHead && itemSize(r.unread) <= int64(len(r.unread)) {
		size := itemSize(r.unread)
		item, r.unread = r.unread[:size:size], r.unread[size:]
		return item, nil
	}
	item, err = r.take(nil, kindLog, itemHead)
	if err != nil {
		return nil, err
	}
	rest := itemSize(item) - itemHead
	if rest > format.MaxEntry+format.SealOverhead {
		return nil, r.damage("entry %d is too large", index)
	}
	return r.take(item, kindLog, int(rest))
}

// Keys visits the keys of the stable store in order. The values are visit's to keep.
func (r *archiveReader) Keys(visit keyVisitor) error {
	if r.logKeys {
		if err := r.storeKeys(skipKey); err != nil {
			return err
		}
	}
	return r.storeKeys(visit)
}

func skipKey(string, []byte) error { return nil }

// storeKeys visits the keys of the next store, which at first is the log's.
func (r *archiveReader) storeKeys(visit keyVisitor) error {
	if err := r.Entries(Unknown, nil); err != nil { // which checks the rest, and visits none
		return err
	}
	ring := ringOf(r.manifest.KeyRing)
	if r.manifest.Layout.Stable != "" && !r.logKeys {
		ring = ringOf(r.manifest.StableRing)
	}
	for previous := ""; ; {
		more, err := r.more(kindKeys)
		if !more {
			if err == nil && r.logKeys {
				return r.damage("the keys of its stable store are missing")
			}
			return err
		}
		lengths, err := r.take(nil, kindKeys, 8)
		if err != nil {
			return err
		}
		keyLength, valueLength := le.Uint32(lengths), le.Uint32(lengths[4:])
		if r.logKeys && keyLength == 0 && valueLength == 0 {
			r.logKeys = false
			return nil
		}
		if keyLength > format.MaxKey || valueLength > format.MaxValue+format.SealOverhead {
			return r.damage("a stable key or its value is too large")
		}
		both, err := r.take(nil, kindKeys, int(keyLength+valueLength))
		if err != nil {
			return err
		}
		key := string(both[:keyLength])
		if key <= previous || format.IsRaftKey(key) {
			return r.damage("stable key %q is out of place", key)
		}
		r.manifest.plain.addValue(ring, key, both[keyLength:])
		if err := visit(key, both[keyLength:]); err != nil {
			return err
		}
		previous = key
	}
}

// Snapshot returns the rest of the stream, whose last byte comes only once the stream's end has checked
// out. Without a snapshot it checks the end itself, and returns nil.
func (r *archiveReader) Snapshot() (*snapdir.File, error) {
	if err := r.Keys(skipKey); err != nil {
		return nil, err
	}
	m := r.manifest
	if m.Snapshot == nil {
		_, err := r.more(kindEnd)
		return nil, err
	}
	return &snapdir.File{
		Meta: *m.Snapshot, Envelope: m.Envelope, Path: "the snapshot",
		Content: part{&r.blocks, kindState}, Length: m.StateSize,
	}, nil
}

// explain returns what a failure to read the snapshot means for the backup.
func (r *archiveReader) explain(failure error) error {
	if !errors.Is(failure, errs.ErrCorrupt) {
		return failure
	}
	// If the writer found the snapshot damaged too, a restart follows.
	_, err := io.Copy(io.Discard, part{&r.blocks, kindState})
	return cmp.Or(err, r.damage("%v", failure))
}

// Finish reads the rest of the stream. use is given the snapshot, if there is one, and must read all of it.
func (r *archiveReader) Finish(use func(snapdir.File) error) error {
	file, err := r.Snapshot()
	if file == nil {
		return err
	}
	return r.explain(use(*file))
}

// checkSums is a use for Finish that only checks the snapshot.
func checkSums(file snapdir.File) error {
	_, err := file.Copy(io.Discard)
	return err
}
