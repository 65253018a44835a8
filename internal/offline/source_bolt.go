package offline

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
)

// IsBolt reports whether the path is a bolt file.
func (f Files) IsBolt() bool { return storedir.IsBolt(f.FS, f.Path) }

// BoltSource returns the Source of a bolt file. Closing it closes the file.
func BoltSource(file *boltfile.File) *Source {
	s := new(Source)
	s.useBolt(file)
	return s
}

// loadBolt keeps the file's node out, and its readers too if s is locked.
func loadBolt(_ context.Context, s *Source) error {
	file, err := boltfile.Open(s.Path, s.locked)
	if err == nil {
		s.useBolt(file)
		s.LastCheck = file.Alone
	}
	return err
}

func (s *Source) useBolt(file *boltfile.File) {
	s.Format, s.bolt, s.closers = BoltFormat, file, append(s.closers, file)
	s.Bounds, s.Entries = Range{First: file.First, Last: file.Last}, file.Entries
	s.size, s.largest = file.LogBytes, file.Largest
	if file.NewTimes {
		s.Flags = format.FlagNewTimeFormat
	}
	s.eachKey = file.EachKey
	s.eachEntry = func(from uint64, visit func(Entry) error) error {
		return file.Walk(from, func(entry *raft.Log) error { return visit(Entry{Log: entry, Stored: entry.AppendedAt}) })
	}
}
