package offline

import (
	"io"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/storedir"
)

// BoltSource returns the Source of a bolt file. Closing it closes the file.
func BoltSource(file *boltfile.File) *Source {
	src := &Source{
		Format: BoltFormat, Bounds: Range{First: file.First, Last: file.Last}, Entries: file.Entries,
		reader: boltReader{file}, size: file.LogBytes, largest: file.Largest, closers: []io.Closer{file},
	}
	if file.NewTimes {
		src.Flags = format.FlagNewTimeFormat
	}
	return src
}

func openBolt(path string) (*Source, error) {
	file, err := boltfile.Open(path, false)
	if err != nil {
		return nil, err
	}
	return BoltSource(file), nil
}

// IsBolt reports whether the path is a bolt file.
func (f Files) IsBolt() bool { return storedir.IsBolt(f.FS, f.Path) }

// pinBolt opens a stopped node's bolt file for a backup. Only a walk finds the gaps in its log.
func (f Files) pinBolt() (pinned, error) {
	src, err := openBolt(f.Path)
	if err != nil {
		return pinned{}, err
	}
	return pinned{Source: src, own: func() (node logstate.Node, err error) {
		var log termRuns
		err = src.walk(WholeLog, func(entry Entry) error {
			log.add(entry)
			return nil
		})
		if err != nil {
			return node, err
		}
		node = src.Node(log.ranges(), log.termAt)
		node.Term, node.HasTerm, err = src.term()
		return node, err
	}}, nil
}

type boltReader struct{ file *boltfile.File }

func (r boltReader) Walk(within Range, visit func(Entry) error) error {
	return r.file.Walk(within.First, func(entry *raft.Log) error {
		return visit(Entry{Log: entry, Stored: entry.AppendedAt})
	})
}

func (r boltReader) EachKey(visit func(key string, value []byte) error) error {
	return r.file.EachKey(visit)
}
