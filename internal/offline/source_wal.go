package offline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// walSegment is a segment as raft-wal's database lists it. Its file starts at BaseIndex, and
// the log has its entries from MinIndex to MaxIndex. The last is the tail, which has no MaxIndex.
type walSegment struct {
	ID, BaseIndex, MinIndex, MaxIndex, Codec uint64
	IndexStart, SizeLimit                    uint32
	SealTime                                 time.Time
}

const walSegmentName = "%020d-%016x.wal"

func (s walSegment) name() string { return fmt.Sprintf(walSegmentName, s.BaseIndex, s.ID) }

func (s walSegment) isTail() bool { return s.SealTime.IsZero() }

// walReader reads raft-wal's directory, with one segment mapped at a time. Unlike raft-wal, it
// checks every batch that it reads, and drops a bad one only if that may be a torn write.
type walReader struct {
	*Source
	segments []walSegment
}

// IsWAL reports whether the path is raft-wal's directory.
func (f Files) IsWAL() bool { return storedir.IsWAL(f.FS, f.Path) }

// loadWAL opens raft-wal's directory and keeps its node out, or gives vfs.ErrLocked. If s is locked
// it keeps readers out too, and the LastCheck tells whether a store can take the directory's place.
func loadWAL(_ context.Context, s *Source) error {
	r := &walReader{Source: s}
	meta, listing, err := boltfile.OpenWALMeta(filepath.Join(s.Path, storedir.WALMetaName), s.locked)
	if errors.Is(err, fs.ErrNotExist) {
		return r.damaged(storedir.WALMetaName, 0, "it is missing")
	} else if err != nil {
		return err
	}
	s.Format, s.Flags, s.closers = WALFormat, format.FlagLittleEndian, append(s.closers, meta)
	s.eachEntry, s.LastCheck = r.walk, func() error { return r.checkReplaceable(meta) }
	s.eachKey = func(visit keyVisitor) error { // as a store with that flag keeps them
		return meta.EachKey(func(key string, value []byte) error {
			return visit(key, format.FlagLittleEndian.TurnTerm(key, value))
		})
	}
	if err := r.list(listing); err != nil {
		return err
	}
	return r.measure()
}

// list takes in the list of segments. Bolt has no checksum for it, so it must fit the files.
func (r *walReader) list(listing []byte) error {
	var state struct {
		NextSegmentID uint64
		Segments      []walSegment
	}
	var tail walSegment
	if listing != nil {
		err := json.Unmarshal(listing, &state)
		if err != nil || !isWholeLog(state.Segments, state.NextSegmentID) {
			return r.damaged(storedir.WALMetaName, 0, "its list of segments is not that of a log")
		}
		r.segments, tail = state.Segments, state.Segments[len(state.Segments)-1]
	}
	for _, s := range r.segments {
		if s.Codec != walBinaryCodec {
			return r.customCodec(s, fmt.Sprintf("has the custom codec %d", s.Codec))
		}
	}
	infos, err := r.FS.List(r.Path)
	for _, info := range infos {
		r.diskBytes += info.Size
		var found walSegment
		_, notSegment := fmt.Sscanf(info.Name, walSegmentName, &found.BaseIndex, &found.ID)
		// raft-wal lists a segment before it makes the file, so only older ones can be left over.
		if notSegment == nil && found.ID >= tail.ID && found.name() != tail.name() {
			return r.damaged(storedir.WALMetaName, 0, "it does not list the newer segment "+info.Name)
		}
	}
	return err
}

// isWholeLog reports whether segments follow one another without a gap, up to the newest, which is the tail.
func isWholeLog(segments []walSegment, nextID uint64) bool {
	for i, s := range segments {
		switch {
		case s.BaseIndex == 0, s.MinIndex < s.BaseIndex, i > 0 && s.MinIndex != segments[i-1].MaxIndex+1:
			return false
		case s.isTail():
			return i == len(segments)-1 && s.MaxIndex == 0 && s.ID+1 == nextID
		case s.MaxIndex < s.MinIndex:
			return false
		}
	}
	return false
}

// measure gives the Source its bounds and sizes. It reads the index of a segment that has one, and all of any other.
func (r *walReader) measure() error {
	for _, s := range r.segments {
		last := s.MaxIndex
		count := func(size int64) { r.size, r.largest = r.size+size, max(r.largest, size) }
		err := r.view(s, func(w walFrames) error {
			if s.IndexStart > 0 && s.eachSize(w, count) {
				return nil
			}
			return r.scan(s, w, func(entry *raft.Log) error {
				last = entry.Index
				count(int64(dataSize(entry)))
				return nil
			})
		})
		if err != nil {
			return err
		}
		if last > 0 {
			r.Bounds = Range{First: r.segments[0].MinIndex, Last: last}
			r.Entries = last - r.Bounds.First + 1
		}
	}
	return nil
}

// eachSize gives the size of each entry's frame, if the segment's index has them all.
func (s walSegment) eachSize(w walFrames, count func(int64)) bool {
	const offsetSize = 4
	if s.IndexStart < walHeaderSize || int64(s.IndexStart) > int64(len(w)) {
		return false
	}
	end := s.IndexStart - walFrameHeader
	kind, offsets, _ := w.frame(int(end))
	if kind != walIndex || uint64(len(offsets)/offsetSize) <= s.MaxIndex-s.BaseIndex {
		return false
	}
	for n := len(offsets)/offsetSize - 1; n >= 0; n-- {
		start, index := min(end, le.Uint32(offsets[n*offsetSize:])), s.BaseIndex+uint64(n)
		if s.MinIndex <= index && index <= s.MaxIndex {
			count(int64(end - start))
		}
		end = start
	}
	return true
}

// checkReplaceable fails if the swap would take more than the log away, or a raft-wal is at the door.
func (r *walReader) checkReplaceable(meta *boltfile.File) error {
	others, err := storedir.BesideWAL(r.FS, r.Path)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return fmt.Errorf("%s is replaced as a whole, and also holds %q: move %s and the .wal files "+
			"into a directory of their own, and migrate that", r.Path, others, storedir.WALMetaName)
	}
	err = meta.Alone()
	if err != nil || !meta.LetGo {
		return err
	}
	// An append meanwhile would have left the database as it was.
	tail := walReader{&Source{Files: r.Files}, r.segments[max(0, len(r.segments)-1):]}
	err = tail.measure()
	if err == nil && tail.Bounds.Last > r.Bounds.Last {
		err = fmt.Errorf("%s has been written to meanwhile: stop its node and try again", r.Path)
	}
	return err
}

func (r *walReader) walk(from uint64, visit func(Entry) error) error {
	for _, s := range r.segments {
		if !s.isTail() && s.MaxIndex < from {
			continue
		}
		err := r.view(s, func(w walFrames) error {
			return r.scan(s, w, func(entry *raft.Log) error {
				if entry.Index < from {
					return nil
				}
				return visit(Entry{Log: entry, Stored: entry.AppendedAt})
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// view gives read the bytes of a segment. One with no file has none, as the tail may after a crash.
func (r *walReader) view(s walSegment, read func(walFrames) error) (err error) {
	path := filepath.Join(r.Path, s.name())
	info, err := r.FS.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size == 0 {
		return read(nil)
	}
	mapping, err := r.FS.Map(path)
	if err != nil {
		return err
	}
	defer mapping.Close()
	fault := vfs.Guard(func() { err = read(mapping.Bytes()) })
	if fault != nil {
		return fmt.Errorf("%s: %w", path, fault)
	}
	return err
}

// scan visits the entries that the log has in a segment, each once its batch has checked out.
func (r *walReader) scan(s walSegment, w walFrames, visit func(*raft.Log) error) error {
	var entry raft.Log
	start, index := 0, s.BaseIndex
	for end, sound := w.batch(0); sound; end, sound = w.batch(start) {
		if start == 0 && !w.hasHeader(s) {
			return r.damaged(s.name(), 0, "its header is that of another segment")
		}
		for at := max(start, walHeaderSize); at < end; {
			kind, payload, next := w.frame(at)
			switch {
			case kind != walEntry:
				at = next
				continue
			case !decodeWALEntry(payload, &entry) || entry.Index != index:
				// Some releases record their own codec's ID, whichever they were given.
				return r.customCodec(s, fmt.Sprintf("has entry %d in the form of a custom codec", index))
			case index >= s.MinIndex:
				err := visit(&entry)
				if err != nil || index == s.MaxIndex {
					return err
				}
			}
			at, index = next, index+1
		}
		start = end
	}
	lacksEntries := !s.isTail() || s.MinIndex > s.BaseIndex && index <= s.MinIndex
	cutShort := start > 0 && int64(len(w)) < int64(s.SizeLimit) // raft-wal makes a file at its full size
	if lacksEntries || cutShort || w.writtenPast(start) {
		why := fmt.Sprintf("the batch at offset %d, from entry %d on, is missing or does not check out", start, index)
		return r.damaged(s.name(), int64(start), why)
	}
	return nil
}

func (r *walReader) damaged(name string, offset int64, why string) error {
	path := filepath.Join(r.Path, name)
	return errs.Corruptf(path, offset, "raft-wal's file %s is damaged (%s): "+
		"restore it, or have the node rejoin its cluster with an empty store", path, why)
}

func (r *walReader) customCodec(s walSegment, how string) error {
	return fmt.Errorf("%w: %s %s, which only the program can read: have it open raft-wal and call migrate.FromStores",
		errors.ErrUnsupported, filepath.Join(r.Path, s.name()), how)
}

// MakeBigEndian makes s give its numbers as raft-boltdb keeps them. That has no flag for raft-wal's
// order, so each value that may be a number needs its key among either numbers or others.
func (s *Source) MakeBigEndian(others, numbers []string) error {
	if !s.Flags.Has(format.FlagLittleEndian) {
		return nil
	}
	var unknown []string
	err := s.eachKey(func(key string, value []byte) error {
		named := slices.Contains(others, key) != slices.Contains(numbers, key)
		if !named && !format.IsRaftKey(key) && !slices.Equal(value, format.Turned(value)) {
			unknown = append(unknown, key)
		}
		return nil
	})
	if len(unknown) > 0 {
		err = cmp.Or(err, fmt.Errorf("raft-boltdb keeps a number in the other byte order than raft-wal, which did "+
			"not record whether these keys are numbers: %q. Name each with --uint64-key or --bytes-key, "+
			"or in Options.Uint64Keys or Options.Keys", unknown))
	}
	s.Flags &^= format.FlagLittleEndian
	eachKey := s.eachKey
	s.eachKey = func(visit keyVisitor) error {
		return eachKey(func(key string, value []byte) error {
			if slices.Contains(numbers, key) && !format.IsRaftKey(key) {
				value = format.Turned(value)
			}
			return visit(key, value)
		})
	}
	return err
}
