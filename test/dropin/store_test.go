package dropin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/raft"
	v1 "github.com/hashicorp/raft-boltdb"
	v2 "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

type store interface {
	raft.LogStore
	raft.StableStore
	Sync() error
	Close() error
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "raft.db") }

// boltFile returns a file that the real raft-boltdb wrote. Without raft's term, its log is a plain map.
func boltFile(t *testing.T) string {
	path := newPath(t)
	old, err := v2.NewBoltStore(path)
	require.NoError(t, err)
	require.NoError(t, errors.Join(
		old.StoreLogs([]*raft.Log{{Index: 3, Term: 1, Data: []byte("three")}, {Index: 1 << 50, Term: 2, Extensions: []byte{}}}),
		old.SetUint64([]byte("LastVoteTerm"), 2), old.Set([]byte("app"), []byte("x")), old.Set([]byte("empty"), []byte{}), old.Close()))
	return path
}

func migrated(t *testing.T) string {
	path := boltFile(t)
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	return path
}

func open(t *testing.T, path string, bolt *bbolt.Options) *raftboltdb.BoltStore {
	t.Helper()
	s, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: bolt})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// transcript makes every call, before and after Close, and returns the answers.
// Errors must be the very ones that raft-boltdb gives, but for ErrKeyNotFound.
func transcript(s store, notFound error) (lines []string) {
	say := func(results ...any) {
		if err, _ := results[len(results)-1].(error); err != nil && err != notFound { //nolint:errorlint // callers use ==
			results = append(results, fmt.Sprintf("%p", err))
		}
		lines = append(lines, fmt.Sprintf("%#v", results))
	}
	read := func() {
		say(s.FirstIndex())
		say(s.LastIndex())
		for _, index := range []uint64{0, 3, 4, 1 << 50} {
			var entry raft.Log
			err := s.GetLog(index, &entry)
			say(entry.Index, entry.Term, entry.Data, entry.Extensions, entry.AppendedAt.IsZero(), err)
		}
		for _, key := range []string{"app", "empty", "missing", ""} {
			value, err := s.Get([]byte(key))
			say(value, fmt.Sprint(err), err == notFound) //nolint:errorlint // callers use ==
		}
		for _, key := range []string{"CurrentTerm", "LastVoteTerm", "missing"} {
			value, err := s.GetUint64([]byte(key))
			say(value, fmt.Sprint(err), err == notFound) //nolint:errorlint // callers use ==
		}
	}
	say(s.Sync())
	for range 2 {
		read()
		say(s.StoreLog(&raft.Log{Index: 4, Data: []byte("four")}))
		say(s.StoreLogs(nil))
		say(s.DeleteRange(0, 3))
		say(s.Set([]byte("app"), nil))
		say(s.Set(nil, []byte("x")))
		say(s.SetUint64(make([]byte, 40_000), 1))
		say(s.SetUint64([]byte("CurrentTerm"), 3))
		read()
		say(s.Close())
	}
	return lines
}

func TestAnswersAreThoseOfRaftBoltdb(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		bolt := &bbolt.Options{ReadOnly: readOnly}
		oracle, err := v2.New(v2.Options{Path: boltFile(t), BoltOptions: bolt})
		require.NoError(t, err)
		want := transcript(oracle, v2.ErrKeyNotFound)
		for _, path := range []string{boltFile(t), migrated(t)} {
			require.Equal(t, want, transcript(open(t, path, bolt), raftboltdb.ErrKeyNotFound))
		}
	}
}

var (
	_ func(string) (*raftboltdb.BoltStore, error)             = raftboltdb.NewBoltStore
	_ func(raftboltdb.Options) (*raftboltdb.BoltStore, error) = raftboltdb.New
	_ func(string, string) (*raftboltdb.BoltStore, error)     = raftboltdb.MigrateToV2
)

func TestEveryMethodAndOptionOfV1AndV2IsThere(t *testing.T) {
	ours := reflect.ValueOf(new(raftboltdb.BoltStore))
	for _, theirs := range []reflect.Value{reflect.ValueOf(new(v1.BoltStore)), reflect.ValueOf(new(v2.BoltStore))} {
		for i := range theirs.NumMethod() {
			name := theirs.Type().Method(i).Name
			require.True(t, ours.MethodByName(name).IsValid(), name)
			require.Equal(t, theirs.Method(i).Type(), ours.MethodByName(name).Type(), name)
		}
	}
	for _, theirs := range []reflect.Type{reflect.TypeFor[v1.Options](), reflect.TypeFor[v2.Options]()} {
		for _, want := range reflect.VisibleFields(theirs) {
			got, ok := reflect.TypeFor[raftboltdb.Options]().FieldByName(want.Name)
			require.True(t, ok, want.Name)
			// The one difference: v1 takes the options of the bolt that bbolt succeeds.
			require.Equal(t, strings.Replace(want.Type.String(), "*bolt.", "*bbolt.", 1), got.Type.String())
		}
	}
}

func TestAReadOnlyOpenChangesNothing(t *testing.T) {
	path, readOnly := boltFile(t), &bbolt.Options{ReadOnly: true}
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	s := open(t, path+string(filepath.Separator), readOnly)
	require.Nil(t, s.Store())
	require.NoError(t, s.GetLog(3, new(raft.Log)))
	require.Positive(t, s.Stats().TxN)
	require.NoError(t, s.Close())
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)

	_, err = raftboltdb.New(raftboltdb.Options{Path: path + "x", BoltOptions: readOnly})
	require.ErrorIs(t, err, fs.ErrNotExist)
	left, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, left, 1)
}

func TestLocksWaitAsBoltsDo(t *testing.T) {
	for _, c := range []struct{ unmigrated, holderReads, waiterReads bool }{
		{false, false, false}, {false, false, true}, {false, true, false},
		{true, false, false}, {true, false, true}, {true, true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var holder store
			path, held := boltFile(t), &bbolt.Options{ReadOnly: c.holderReads}
			if c.unmigrated {
				old, err := v2.New(v2.Options{Path: path, BoltOptions: held})
				require.NoError(t, err)
				holder = old
			} else {
				require.NoError(t, open(t, path, nil).Close())
				holder = open(t, path, held)
			}
			if c.holderReads {
				require.NoError(t, open(t, path, held).Close(), "readers share")
			}

			start := time.Now()
			_, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: c.waiterReads, Timeout: time.Second}})
			require.Same(t, bbolt.ErrTimeout, err)
			require.Equal(t, time.Second, time.Since(start))

			time.AfterFunc(3*time.Second, func() { _ = holder.Close() })
			s := open(t, path, &bbolt.Options{ReadOnly: c.waiterReads})
			require.GreaterOrEqual(t, time.Since(start), 4*time.Second)
			require.NoError(t, s.GetLog(3, new(raft.Log)))
		})
	}
}

func TestLowtidesOptionsAndStoreAreReached(t *testing.T) {
	path := boltFile(t)
	_, err := raftboltdb.New(raftboltdb.Options{Path: path, Lowtide: lowtide.Options{SegmentSize: 1}})
	require.ErrorContains(t, err, "SegmentSize")
	require.FileExists(t, path, "bad options stop the migration too")

	s, err := raftboltdb.New(raftboltdb.Options{Path: path, NoSync: true})
	require.NoError(t, err)
	defer s.Close()
	for index := range uint64(10) {
		require.NoError(t, s.StoreLog(&raft.Log{Index: 10 + index}))
	}
	require.Less(t, s.Store().Stats().Flushes, uint64(10))
	require.NoError(t, s.DeleteRange(15, 18))
	require.Positive(t, s.Stats().FreeAlloc)

	_, err = raftboltdb.New(raftboltdb.Options{Path: path, Lowtide: lowtide.Options{LockTimeout: time.Millisecond}})
	require.Same(t, bbolt.ErrTimeout, err)
}

func TestTheCommitIndexIsKept(t *testing.T) {
	path, readOnly := boltFile(t), &bbolt.Options{ReadOnly: true}
	requireReadOnly := func(want uint64) {
		t.Helper()
		s := open(t, path, readOnly)
		require.Same(t, bbolt.ErrDatabaseReadOnly, s.StageCommitIndex(4))
		got, err := s.GetCommitIndex()
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.NoError(t, s.Close())
		_, err = s.GetCommitIndex()
		require.Same(t, bbolt.ErrDatabaseNotOpen, err)
	}
	requireReadOnly(0)

	s := open(t, path, nil)
	require.NoError(t, s.StageCommitIndex(3))
	require.NoError(t, s.StoreLog(&raft.Log{Index: 1<<50 + 1}))
	require.NoError(t, s.Close())
	require.Same(t, bbolt.ErrDatabaseNotOpen, s.StageCommitIndex(4))
	requireReadOnly(3)
}

func TestWithNoLoggerTheStoreLogsToStandardError(t *testing.T) {
	stderrOf := func(logger hclog.Logger) string {
		file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		require.NoError(t, err)
		defer file.Close()
		defer func(before *os.File) { os.Stderr = before }(os.Stderr)
		os.Stderr = file

		s, err := raftboltdb.New(raftboltdb.Options{Path: boltFile(t), Lowtide: lowtide.Options{Logger: logger}})
		require.NoError(t, err)
		require.NoError(t, s.Close())
		logged, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(logged)
	}
	require.Contains(t, stderrOf(nil), "[INFO]  lowtide: migrated to lowtide")

	var own strings.Builder
	require.Empty(t, stderrOf(hclog.New(&hclog.LoggerOptions{Output: &own})))
	require.Contains(t, own.String(), "migrated to lowtide")
}

func TestMigrateToV2LeavesTheSourceAndOpensACopy(t *testing.T) {
	source, destination := boltFile(t), newPath(t)
	s, err := raftboltdb.MigrateToV2(source, destination)
	require.NoError(t, err)
	require.NotNil(t, s.Store())
	oracle, err := v2.NewBoltStore(source)
	require.NoError(t, err)
	require.Equal(t, transcript(oracle, v2.ErrKeyNotFound), transcript(s, raftboltdb.ErrKeyNotFound))

	_, err = raftboltdb.MigrateToV2(source, destination)
	require.ErrorContains(t, err, "file exists in destination")
	_, err = raftboltdb.MigrateToV2(destination, newPath(t))
	require.ErrorContains(t, err, "is a lowtide store already")
	_, err = raftboltdb.MigrateToV2(newPath(t), newPath(t))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestRaftBoltdbsTimingsGoOn(t *testing.T) {
	record := func(use func()) (samples, gauges []string) {
		sink, config := metrics.NewInmemSink(24*time.Hour, 48*time.Hour), metrics.DefaultConfig("")
		config.EnableHostname, config.EnableRuntimeMetrics = false, false
		_, err := metrics.NewGlobal(config, sink)
		require.NoError(t, err)
		use()
		for _, interval := range sink.Data() {
			samples = slices.AppendSeq(samples, maps.Keys(interval.Samples))
			gauges = slices.AppendSeq(gauges, maps.Keys(interval.Gauges))
		}
		return samples, gauges
	}
	oracle, err := v2.NewBoltStore(boltFile(t))
	require.NoError(t, err)
	want, _ := record(func() { transcript(oracle, nil) })
	require.NotEmpty(t, want)

	s := open(t, boltFile(t), nil)
	ended, end := context.WithCancel(t.Context())
	end()
	got, gauges := record(func() {
		s.RunMetrics(ended, 0)
		transcript(s, nil)
	})
	require.Subset(t, got, want)
	require.Contains(t, gauges, "raft.lowtide.diskBytes")
}
