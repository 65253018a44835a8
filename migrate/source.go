package migrate

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
)

// source is a store to read, of whatever kind.
type source struct {
	// walk visits the entries from an index on, in order. They are visit's to keep.
	walk func(from uint64, visit func(*raft.Log) error) error
	keys func() (map[string][]byte, error)
	// entries is at least as many as walk gives.
	entries uint64
	// newTimes is true if the source is, or came from, a bolt file in the new time format.
	newTimes bool

	// The rest may be nil.
	summary   *boltfile.Summary // spares the walk that counts the entries
	held      io.Closer         // what is open at the source's path, if it has one
	lastCheck func() error      // runs just before the swap
}

func boltSource(file *boltfile.File) source {
	return source{walk: file.Walk, keys: file.Keys, entries: file.Entries, newTimes: file.NewTimes, summary: &file.Summary}
}

func storeSource(store *private.Store) source {
	return source{
		walk: func(from uint64, visit func(*raft.Log) error) error {
			return store.Walk(from, math.MaxUint64, func(entry *raft.Log, _ time.Time) error { return visit(entry) })
		},
		keys:     store.Keys,
		newTimes: store.Log.Meta().Flags().Has(format.FlagNewTimeFormat),
		entries:  store.Log.Visible().Log.Entries(),
	}
}

// lockedStore is a store that is open for reading under the writer's lock, so
// that an export changes nothing in it.
type lockedStore struct {
	*private.Store
	dir *storedir.Held
}

func (s *lockedStore) Close() error { return errors.Join(s.Store.Close(), s.dir.Close()) }

// foreign is a store seen through raft's interfaces, as it was at one moment.
type foreign struct {
	first, last uint64
	keys        map[string][]byte
}

func foreignSource(ctx context.Context, logs raft.LogStore, stable raft.StableStore, opts Options) (source, error) {
	if file, ok := logs.(*boltfile.File); ok { // from raftboltdb.MigrateToV2
		src := boltSource(file)
		src.lastCheck = func() error { return nil }
		return src, nil
	}
	before, err := readForeign(logs, stable, opts)
	return source{
		walk: func(from uint64, visit func(*raft.Log) error) error {
			return walkForeign(ctx, readerOf(logs), max(from, before.first), before.last, visit)
		},
		keys:    func() (map[string][]byte, error) { return before.keys, nil },
		entries: before.last - before.first + 1,
		lastCheck: func() error {
			now, err := readForeign(logs, stable, opts)
			if err == nil && (now.first != before.first || now.last != before.last || !maps.EqualFunc(now.keys, before.keys, bytes.Equal)) {
				err = errors.New("the source changed while it was copied: stop raft first")
			}
			return err
		},
	}, err
}

func readForeign(logs raft.LogStore, stable raft.StableStore, opts Options) (f foreign, err error) {
	if f.first, err = logs.FirstIndex(); err != nil {
		return f, err
	}
	if f.last, err = logs.LastIndex(); err != nil {
		return f, err
	}
	// For a missing key, stores give an error with raft's text, or a zero value.
	missing := func(err error) bool { return err.Error() == lowtide.ErrKeyNotFound.Error() }
	f.keys = map[string][]byte{}
	for _, key := range slices.Concat([]string{"LastVoteCand"}, opts.Keys) {
		if value, err := stable.Get([]byte(key)); err != nil && !missing(err) {
			return f, fmt.Errorf("reading key %q: %w", key, err)
		} else if err == nil && value != nil {
			f.keys[key] = bytes.Clone(value)
		}
	}
	for _, key := range slices.Concat([]string{"CurrentTerm", "LastVoteTerm"}, opts.Uint64Keys) {
		if value, err := stable.GetUint64([]byte(key)); err != nil && !missing(err) {
			return f, fmt.Errorf("reading key %q: %w", key, err)
		} else if err == nil {
			f.keys[key] = binary.BigEndian.AppendUint64(nil, value)
		}
	}
	return f, nil
}

// readerOf returns GetLog, or for a lowtide store a read that also finds what that hides from raft.
func readerOf(logs raft.LogStore) func(uint64, *raft.Log) error {
	store, _ := logs.(*lowtide.Store)
	if dropIn, ok := logs.(interface{ Store() *lowtide.Store }); ok && isDropIn(logs) {
		store = dropIn.Store()
	}
	if store == nil {
		return logs.GetLog
	}
	return private.Of(store).Read
}

// isDropIn reports whether logs is raftboltdb's own type, which imports this package. A type that
// embeds it may change entries as it reads them.
func isDropIn(logs raft.LogStore) bool {
	kind := reflect.TypeOf(logs)
	return kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == reflect.TypeFor[lowtide.Store]().PkgPath()+"/raftboltdb"
}

// walkForeign has to ask for every index, those in gaps too.
func walkForeign(ctx context.Context, read func(uint64, *raft.Log) error, first, last uint64, visit func(*raft.Log) error) error {
	for index := first; index <= last; index++ {
		entry := new(raft.Log)
		err := read(index, entry)
		switch {
		case errors.Is(err, raft.ErrLogNotFound) && (index < last || last == 0):
			err = ctx.Err()
		case err != nil:
			err = fmt.Errorf("reading entry %d: %w", index, err)
		case entry.Index != index:
			err = fmt.Errorf("the source gave entry %d for entry %d", entry.Index, index)
		default:
			// A store may use its buffers again at the next call.
			entry.Data, entry.Extensions = bytes.Clone(entry.Data), bytes.Clone(entry.Extensions)
			err = visit(entry)
		}
		if err != nil || index == last {
			return err
		}
	}
	return nil
}
