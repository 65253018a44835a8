package boltfile

import (
	"bytes"
	"errors"
)

const walMetaBucket, walStableBucket = "wal-meta", "stable"

var errWALMeta = errors.New("one of raft-wal's files")

// OpenWALMeta is Open for raft-wal's database, which has the stable keys and no entries. It also
// returns the JSON that lists the segments, which is nil until raft-wal has made the first.
func OpenWALMeta(path string, exclusive bool) (f *File, segments []byte, err error) {
	f, err = open(path, exclusive, func(data []byte) (s Summary, err error) {
		c := &checker{pages: pages{data: data}}
		root, err := c.readMeta()
		if err != nil {
			return s, err
		}
		buckets := map[string]bucket{}
		err = c.bucket(root, func(name, header []byte, _ bool) error {
			buckets[string(name)] = bucket{c.pages, header}
			return c.bucket(header, checkKey)
		})
		if err != nil {
			return s, err
		}
		meta, stable := buckets[walMetaBucket], buckets[walStableBucket]
		if meta.header == nil || stable.header == nil || len(buckets) != 2 {
			return s, errors.New("its buckets are not the two that raft-wal makes")
		}
		segments = bytes.Clone(meta.get([]byte("m")))
		return Summary{conf: stable, transaction: c.transaction}, nil
	})
	return f, segments, err
}
