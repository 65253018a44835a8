package offline

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// archiveReader decodes a stream. Its methods are called in the order in which they stand here,
// each of them once, until one gives an error. After ErrRestart they start over.
type archiveReader struct {
	blocks
	manifest Manifest
	stateKey *seal.DataKey // if set, State authenticates with it
	term     uint64        // of the entry that was read last
	logKeys  bool          // the keys of the log's store come next, and then those of a stable store apart
}

// newArchiveReader reads the stream's header.
func newArchiveReader(in io.Reader) (*archiveReader, error) {
	r := &archiveReader{blocks: blocks{in: in}}
	return r, r.readHeader()
}

// Manifest reads what the backup holds.
func (r *archiveReader) Manifest() (Manifest, error) {
	var encoded []byte
	for {
		more, err := r.more(kindManifest)
		if err != nil {
			return Manifest{}, err
		} else if !more {
			break
		}
		encoded, r.unread = append(encoded, r.unread...), nil
		if len(encoded) > maxManifest {
			return Manifest{}, r.damage("its manifest is too large")
		}
	}
	m, err := decodeManifest(encoded, r.version)
	if errors.Is(err, errs.ErrNewerFormat) {
		return Manifest{}, fmt.Errorf("the backup was %w", errs.ErrNewerFormat)
	} else if err != nil {
		return Manifest{}, r.damage("its manifest does not check out: %v", err)
	}
	r.manifest, r.term, r.logKeys = m, 0, m.Layout.Stable != ""
	r.stateKey = nil
	return m, nil
}

// Entries visits the log in order, each entry with the time at which it was stored. An entry lasts
// only as long as its visit.
func (r *archiveReader) Entries(visit func(entry *raft.Log, stored time.Time) error) error {
	var entry raft.Log
	ring := ringOf(r.manifest.KeyRing)
	for index := r.manifest.First; index <= r.manifest.Last(); index++ {
		item, err := r.item(index)
		if err != nil {
			return err
		}
		if err := r.decode(item[clockSize:], index, &entry); err != nil {
			return err
		}
		r.manifest.plain.addEntry(ring, &entry)
		if err := visit(&entry, time.Unix(0, int64(le.Uint64(item)))); err != nil {
			return err
		}
	}
	return nil
}

func (r *archiveReader) decode(record []byte, index uint64, entry *raft.Log) error {
	switch base, baseTerm := r.manifest.Base(); {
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

// hasItem reports whether all of the next item is in this block.
func (r *archiveReader) hasItem() bool {
	return r.kind == kindLog && len(r.unread) >= itemHead && itemSize(r.unread) <= int64(len(r.unread))
}

// item returns the next item, and copies it only if it spans blocks.
func (r *archiveReader) item(index uint64) (item []byte, err error) {
	if r.hasItem() {
		size := itemSize(r.unread)
		item, r.unread = r.unread[:size:size], r.unread[size:]
		return item, nil
	}
	if item, err = r.take(nil, kindLog, itemHead); err != nil {
		return nil, err
	}
	rest := itemSize(item) - itemHead
	if rest > format.MaxEntry+format.SealOverhead {
		return nil, r.damage("entry %d is too large", index)
	}
	return r.take(item, kindLog, int(rest))
}

// Keys visits the keys of the stable store in order. The values are visit's to keep.
func (r *archiveReader) Keys(visit func(key string, value []byte) error) error {
	if r.logKeys {
		if err := r.storeKeys(func(string, []byte) error { return nil }); err != nil {
			return err
		}
	}
	return r.storeKeys(visit)
}

// storeKeys visits the keys of the next store, which at first is the log's.
func (r *archiveReader) storeKeys(visit func(key string, value []byte) error) error {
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

// State copies the snapshot's state file to out, and returns its complete description.
// Without a snapshot it does nothing.
func (r *archiveReader) State(out io.Writer) (snapdir.Meta, error) {
	if r.manifest.Snapshot == nil {
		return snapdir.Meta{}, nil
	}
	checker := snapdir.NewChecker(*r.manifest.Snapshot)
	defer checker.Wait()
	if r.stateKey != nil {
		if err := checker.Authenticate(*r.stateKey); err != nil {
			return snapdir.Meta{}, err
		}
	}
	for left := r.manifest.StateSize; left > 0; left, r.unread = left-int64(len(r.unread)), nil {
		more, err := r.more(kindState)
		if err != nil {
			return snapdir.Meta{}, err
		} else if !more || int64(len(r.unread)) > left {
			return snapdir.Meta{}, r.damage("the snapshot is not as large as its manifest says")
		}
		checker.Add(r.unread)
		if _, err := out.Write(r.unread); err != nil {
			return snapdir.Meta{}, err
		}
	}
	// If the writer found the snapshot damaged too, a restart follows.
	if _, err := r.more(kindEnd); err != nil {
		return snapdir.Meta{}, err
	}
	m, err := checker.Finish()
	if err != nil {
		return snapdir.Meta{}, r.damage("the snapshot's state: %v", err)
	}
	return m, nil
}

// Finish checks that the stream ends here.
func (r *archiveReader) Finish() error {
	if _, err := r.more(kindEnd); err != nil {
		return err
	}
	r.offset = r.read
	n, err := io.ReadFull(r.in, make([]byte, 1))
	if n > 0 {
		return r.damage("more bytes follow its end")
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
