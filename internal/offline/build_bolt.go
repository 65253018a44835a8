package offline

import (
	"context"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// BoltOutput makes a Build's copy a raft-boltdb file, in the time format of the source's flags.
type BoltOutput struct{}

func (BoltOutput) room(data int) int64 { return boltfile.Room(data) }

// slack allows for the pages that each transaction frees as it rewrites the last
// leaf, which holds several entries however large they are.
func (BoltOutput) slack(contents, largest int64) int64 {
	return contents/8 + min(16*largest, 4*contents) + 1<<20
}

func (BoltOutput) create(fsys vfs.FS, path string, b *Build) (writer, error) {
	w, err := boltfile.Create(fsys, path, nil, b.From.Flags.Has(format.FlagNewTimeFormat))
	return boltWriter{w}, err
}

func (BoltOutput) open(ctx context.Context, fsys vfs.FS, path string) (*Source, error) {
	return Files{FS: fsys, Path: path}.open(ctx, loadBolt)
}

type boltWriter struct{ *boltfile.Writer }

func (w boltWriter) append(b *batch) error                { return w.Append(b.entries) }
func (w boltWriter) setKeys(keys map[string][]byte) error { return w.SetKeys(keys) }
func (w boltWriter) finish() error                        { return w.Close() }
