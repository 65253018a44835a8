package offline

import (
	"cmp"
	"context"
	"os"

	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// BoltOutput makes a Build's copy a raft-boltdb file, in the time format of the source's flags.
type BoltOutput struct{}

// room allows for pages that are not shared once they are half full, and for those that each
// transaction frees as it rewrites the last leaf, which holds several entries however large they are.
func (BoltOutput) room(contents size) int64 {
	used := contents.bytes + contents.items*boltfile.Framing
	used += min(used, contents.items*int64(os.Getpagesize()))
	return used + used/8 + min(16*contents.largest, 4*used) + 1<<20
}

func (BoltOutput) create(fsys vfs.FS, path string, b *Build) (writer, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		NoSync: true, NoGrowSync: true,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return vfs.CreateFile(fsys, path) },
	})
	return boltWriter{db, boltfile.NewEncoder(b.From.Flags.Has(format.FlagNewTimeFormat))}, err
}

func (BoltOutput) open(ctx context.Context, fsys vfs.FS, path string) (*Source, error) {
	return Files{FS: fsys, Path: path}.open(ctx, loadBolt)
}

type boltWriter struct {
	*bbolt.DB
	encoder boltfile.Encoder
}

func (w boltWriter) append(b *batch) error {
	return w.Update(func(tx *bbolt.Tx) error {
		logs, logsErr := tx.CreateBucketIfNotExists([]byte(boltfile.LogsBucket))
		conf, confErr := tx.CreateBucketIfNotExists([]byte(boltfile.ConfBucket))
		if err := cmp.Or(logsErr, confErr); err != nil {
			return err
		}
		logs.FillPercent = 1
		for _, entry := range b.entries {
			value, err := w.encoder.Encode(entry.Log)
			if err == nil {
				err = logs.Put(boltfile.IndexKey(entry.Index), value)
			}
			if err != nil {
				return err
			}
		}
		// Bolt splits no page until the commit, so a Put out of order moves all later keys.
		return eachOf(b.keys)(func(key string, value []byte) error { return conf.Put([]byte(key), value) })
	})
}

func (w boltWriter) finish() error { return w.Close() }
