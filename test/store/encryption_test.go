package store

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// keysOf returns StaticKeys for keys that repeat one byte each.
func keysOf(t testing.TB, current byte, previous ...byte) lowtide.KeyWrapper {
	var older [][]byte
	for _, b := range previous {
		older = append(older, bytes.Repeat([]byte{b}, 32))
	}
	keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{current}, 32), older...)
	require.NoError(t, err)
	return keys
}

func withKeys(keys lowtide.KeyWrapper) lowtide.Options {
	return lowtide.Options{Keys: keys, SegmentSize: smallSegment, Sync: lowtide.SyncNever}
}

// filesWith names the files in dir that hold text.
func filesWith(t testing.TB, dir, text string) (names []string) {
	for name, data := range readFiles(t, dir) {
		if bytes.Contains(data, []byte(text)) {
			names = append(names, name)
		}
	}
	return names
}

func requireValue(t testing.TB, store *lowtide.Store, key, want string) {
	t.Helper()
	value, err := store.Get([]byte(key))
	require.NoError(t, err)
	require.Equal(t, []byte(want), value)
}

// sealedStore returns the path of a closed store under key 1, with entries 1 to 5 of
// 100 bytes, and two values.
func sealedStore(t testing.TB) string {
	path := storePath(t)
	store := openStore(t, path, withKeys(keysOf(t, 1)))
	require.NoError(t, errors.Join(store.StoreLogs(entriesAt(1, 5, 100)),
		store.Set([]byte("a"), []byte("secret a")), store.Set([]byte("b"), []byte("secret b")), store.Close()))
	return path
}

func TestEncryptedEntriesOfEveryShapeComeBack(t *testing.T) {
	entries := []*raft.Log{membershipAt(1<<32-5, 1, "visible")}
	for _, data := range [][]byte{nil, {}, []byte("secret data")} {
		for _, extensions := range [][]byte{nil, {}, []byte("secret extensions")} {
			entries = append(entries, &raft.Log{
				Index: entries[0].Index + uint64(len(entries)), Term: 2, Type: raft.LogType(len(entries) % 2), Data: data, Extensions: extensions, AppendedAt: time.Unix(5, 6),
			})
		}
	}
	path, opts := storePath(t), withKeys(keysOf(t, 1))
	store := openStore(t, path, opts)
	require.NoError(t, errors.Join(store.StoreLogs(entries), store.Set([]byte("k"), []byte("secret value")), store.Set([]byte("empty"), nil)))
	require.NoError(t, errors.Join(store.Set([]byte("LastVoteCand"), []byte("candidate")), store.Close()))
	require.Empty(t, filesWith(t, path, "secret"))
	require.NotEmpty(t, filesWith(t, path, "candidate"))

	for _, opts.ReadOnly = range []bool{true, false} {
		store := openStore(t, path, opts)
		for _, want := range entries {
			var got raft.Log
			require.NoError(t, store.GetLog(want.Index, &got))
			require.Equal(t, *want, got)
		}
		requireValue(t, store, "k", "secret value")
		requireValue(t, store, "empty", "")
		history, err := store.ConfigurationHistory()
		require.NoError(t, err)
		require.Len(t, history, 1)
		stats := store.Stats()
		require.Equal(t, []any{true, uint64(0), false}, []any{stats.Encrypted, stats.PlainEntries, stats.PlainFiles})
	}
}

func TestWrongOrMissingKeyChangesNothing(t *testing.T) {
	path := sealedStore(t)
	before := readFiles(t, path)
	for _, keys := range []lowtide.KeyWrapper{nil, keysOf(t, 2), keysOf(t, 2, 3)} {
		for _, readOnly := range []bool{false, true} {
			_, err := lowtide.Open(path, lowtide.Options{Keys: keys, ReadOnly: readOnly})
			require.ErrorIs(t, err, lowtide.ErrWrongKey)
			require.NotErrorIs(t, err, lowtide.ErrCorrupt)
			require.Equal(t, before, readFiles(t, path))
		}
	}
}

// envelopeOf returns the wrapped data key in a ring.
func envelopeOf(ring []byte) string { return string(ring[64:][:binary.LittleEndian.Uint32(ring[60:])]) }

func TestWritableOpenChangesTheKey(t *testing.T) {
	path := sealedStore(t)
	require.NoError(t, openStore(t, path, lowtide.Options{Keys: keysOf(t, 2, 1), ReadOnly: true}).Close())
	_, err := lowtide.Open(path, withKeys(keysOf(t, 2)))
	require.ErrorIs(t, err, lowtide.ErrWrongKey, "a reader changes nothing")

	store := openIn(t, path, withKeys(keysOf(t, 1)), storetest.Env{})
	ring := store.Inside.Log.Meta().KeyRing()
	require.NoError(t, store.Close())
	oldEnvelope := envelopeOf(ring)
	require.Len(t, filesWith(t, path, oldEnvelope), 2)

	require.NoError(t, openStore(t, path, withKeys(keysOf(t, 2, 1))).Close())
	require.Empty(t, filesWith(t, path, oldEnvelope))
	_, err = lowtide.Open(path, withKeys(keysOf(t, 1)))
	require.ErrorIs(t, err, lowtide.ErrWrongKey)
	requireEntries(t, openStore(t, path, withKeys(keysOf(t, 2))), 1, 5, 100)
}

// labelled is a KeyWrapper that puts a label before what it wraps, as services do.
type labelled struct {
	lowtide.KeyWrapper
	label string
}

func (l labelled) Wrap(key []byte) ([]byte, error) {
	wrapped, err := l.KeyWrapper.Wrap(key)
	return append([]byte(l.label+":"), wrapped...), err
}

func (l labelled) Unwrap(wrapped []byte) ([]byte, error) {
	_, wrapped, _ = bytes.Cut(wrapped, []byte(":"))
	return l.KeyWrapper.Unwrap(wrapped)
}

func TestAShorterWrappedKeyLeavesNothingOfTheOld(t *testing.T) {
	path := storePath(t)
	store := openIn(t, path, withKeys(labelled{keysOf(t, 1), strings.Repeat("long", 100)}), storetest.Env{})
	ring := store.Inside.Log.Meta().KeyRing()
	require.NoError(t, store.Close())
	require.NoError(t, openStore(t, path, withKeys(labelled{keysOf(t, 2, 1), "short"})).Close())
	require.Empty(t, filesWith(t, path, envelopeOf(ring)[440:]))
}

// service is a KeyWrapper that counts its calls, and can refuse to wrap.
type service struct {
	lowtide.KeyWrapper
	calls   atomic.Int64
	refusal error
}

func (s *service) Wrap(key []byte) ([]byte, error) {
	if s.calls.Add(1); s.refusal != nil {
		return nil, s.refusal
	}
	return s.KeyWrapper.Wrap(key)
}

func (s *service) Unwrap(wrapped []byte) ([]byte, error) {
	s.calls.Add(1)
	return s.KeyWrapper.Unwrap(wrapped)
}

func TestKeyWrapperIsCalledOnlyByOpen(t *testing.T) {
	path, keys := storePath(t), &service{KeyWrapper: keysOf(t, 1)}
	store := openStore(t, path, withKeys(nil))
	require.NoError(t, errors.Join(store.StoreLogs(entriesAt(1, 5, 100)), store.Close()))
	store = openStore(t, path, withKeys(keys))
	keys.calls.Store(0)
	appendEach(t, store, 6, 200, 1000)
	require.NoError(t, errors.Join(store.StoreLog(entryAt(1<<40, 10)), store.Set([]byte("k"), nil), store.Purge(t.Context()), store.Verify(t.Context()), store.Close()))
	require.Zero(t, keys.calls.Load())
}

func TestOpenThatCannotWrapChangesNothing(t *testing.T) {
	down := &service{KeyWrapper: keysOf(t, 1), refusal: errors.New("the service is down")}
	fresh, plain := storePath(t), storePath(t)
	_, err := lowtide.Open(fresh, withKeys(down))
	require.ErrorIs(t, err, down.refusal)
	require.NoDirExists(t, fresh)

	require.NoError(t, openStore(t, plain, withKeys(nil)).Close())
	for _, path := range []string{plain, sealedStore(t)} {
		before := readFiles(t, path)
		_, err = lowtide.Open(path, withKeys(down))
		require.ErrorIs(t, err, down.refusal)
		require.Equal(t, before, readFiles(t, path))
	}
}

// plainStore returns the path of a closed plain store with entries 201 to 400 of 1000 bytes.
// Deleted entries and overwritten values lie in its segments, spares and values file.
func plainStore(t testing.TB) string {
	path := storePath(t)
	store := openIn(t, path, withKeys(nil), storetest.Env{Manual: true})
	appendEach(t, store, 1, 450, 1000)
	require.NoError(t, errors.Join(store.DeleteRange(401, 450), store.DeleteRange(1, 200), store.Tick()))
	for _, value := range [][]byte{bytes.Repeat([]byte("<old>"), 5000), []byte("<new>")} {
		require.NoError(t, errors.Join(store.Set([]byte("a"), value), store.Set([]byte("b"), value)))
	}
	require.NoError(t, store.Close())
	return path
}

// plainBytes matches a piece of any entry or value that these tests store.
var plainBytes = regexp.MustCompile(`(<\d+>){3}|<old>|<new>`)

func requireNothingPlain(t testing.TB, path string) {
	t.Helper()
	for name, data := range readFiles(t, path) {
		require.Empty(t, string(plainBytes.Find(data)), name)
	}
}

func TestPurgeEncryptsTheRestAndKeepsAgesMarksAndHolds(t *testing.T) {
	path, opts := plainStore(t), withKeys(keysOf(t, 1))
	opts.Retention.Snapshots = raft.NewInmemSnapshotStore()
	store := openIn(t, path, opts, storetest.Env{Manual: true})
	appendEach(t, store, 401, 420, 1000)
	require.NoError(t, errors.Join(store.Hold("feed", 230), store.DeleteRange(201, 250)))
	ages := func() (stored []time.Time) {
		require.NoError(t, store.Walk(0, math.MaxUint64, func(_ *raft.Log, at time.Time) error { stored = append(stored, at); return nil }))
		return stored
	}
	before, agesBefore := store.Stats(), ages()
	require.Equal(t, []any{false, uint64(171), true}, []any{before.Encrypted, before.PlainEntries, before.PlainFiles})
	requireEntries(t, store.Store, 230, 420, 1000)

	require.NoError(t, store.Purge(t.Context()))
	after := store.Stats()
	require.Equal(t, []any{true, uint64(0), false}, []any{after.Encrypted, after.PlainEntries, after.PlainFiles})
	requireNothingPlain(t, path)
	require.Equal(t, agesBefore, ages())
	require.Equal(t, [2]uint64{251, 230}, [2]uint64{after.RequestedMark, after.EffectiveMark})
	require.Equal(t, []lowtide.Hold{{Name: "feed", Index: 230}}, store.Holds())

	require.NoError(t, store.Close())
	again := openStore(t, path, opts)
	requireEntries(t, again, 230, 420, 1000)
	requireValue(t, again, "a", "<new>")
	require.False(t, again.Stats().PlainFiles)
}

func TestPurgeDoesNotClaimFilesThatAreStillRead(t *testing.T) {
	path := plainStore(t)
	store := openIn(t, path, withKeys(keysOf(t, 1)), storetest.Env{Manual: true})
	pin := store.Inside.Log.Pin()
	require.ErrorContains(t, store.Purge(t.Context()), "still in use")
	require.True(t, store.Stats().PlainFiles)
	pin.Release()
	require.NoError(t, store.Purge(t.Context()))
	requireNothingPlain(t, path)
}

func TestPurgeDoesNotClaimALeftoverThatOpenCouldNotRemove(t *testing.T) {
	for name, opts := range map[string]lowtide.Options{"encrypting": withKeys(keysOf(t, 1)), "erasing": {Retention: lowtide.Retention{Erase: true}}} {
		t.Run(name, func(t *testing.T) {
			path := plainStore(t)
			leftover := filepath.Join(path, "old"+vfs.RemovedSuffix)
			require.NoError(t, os.MkdirAll(filepath.Join(leftover, "in the way"), 0o700))
			store := openIn(t, path, opts, storetest.Env{Manual: true})
			require.ErrorContains(t, store.Purge(t.Context()), vfs.RemovedSuffix)
			require.True(t, store.Stats().PlainFiles)

			require.NoError(t, errors.Join(os.RemoveAll(leftover), os.WriteFile(leftover, []byte("<old>"), 0o600)))
			require.NoError(t, store.Purge(t.Context()))
			require.NoFileExists(t, leftover)
			if opts.Keys != nil {
				requireNothingPlain(t, path)
			}
		})
	}
}

func TestPurgeEncryptsBesideOtherCalls(t *testing.T) {
	path := plainStore(t)
	store := openStore(t, path, withKeys(keysOf(t, 1)))
	purged := make(chan error, 1)
	go func() { purged <- store.Purge(context.Background()) }()
	// Each round overwrites an entry that Purge may be sealing just then.
	terms := map[uint64]uint64{}
	for term := uint64(2); len(purged) == 0; term++ {
		entry := entryAt(400-term*7%200, 1000)
		entry.Term, terms[entry.Index] = term, term
		value := fmt.Sprint("<new>", term)
		require.NoError(t, errors.Join(store.StoreLog(entry), store.Set([]byte("a"), []byte(value)), store.GetLog(201+term%200, new(raft.Log))))
		requireValue(t, store, "a", value)
		requireValue(t, store, "b", "<new>")
	}
	require.NoError(t, <-purged)
	for _, want := range entriesAt(201, 400, 1000) {
		var got raft.Log
		want.Term = max(1, terms[want.Index])
		require.NoError(t, store.GetLog(want.Index, &got))
		require.Equal(t, *want, got)
	}
	require.NoError(t, store.Close())
	requireNothingPlain(t, path)
}

func TestReaderBesideAWriterThatTurnsEncryptionOn(t *testing.T) {
	path := plainStore(t)
	withKey := openStore(t, path, lowtide.Options{ReadOnly: true, Keys: keysOf(t, 1)})
	without, err := lowtide.Open(path, lowtide.Options{ReadOnly: true})
	require.NoError(t, err)
	defer without.Close()
	require.NoError(t, openStore(t, path, withKeys(keysOf(t, 1))).Purge(t.Context()))

	requireEntries(t, withKey, 201, 400, 1000)
	requireValue(t, withKey, "a", "<new>")
	var entry raft.Log
	require.ErrorIs(t, without.GetLog(201, &entry), lowtide.ErrWrongKey)
	require.Zero(t, entry)
	_, err = ondisk.Of(without).Stored()
	require.ErrorContains(t, err, "open it again")
}

func TestPlainBytesThatLookSealedStayAsTheyAre(t *testing.T) {
	lookalike := storedForm(t, sealedStore(t)).entries[0]
	path := storePath(t)
	store := openStore(t, path, withKeys(nil))
	require.NoError(t, errors.Join(store.StoreLog(lookalike), store.Set([]byte("k"), lookalike.Data), store.Close()))
	for i, opts := range []lowtide.Options{{ReadOnly: true}, withKeys(keysOf(t, 1)), withKeys(keysOf(t, 1))} {
		store := openStore(t, path, opts)
		var got raft.Log
		require.NoError(t, store.GetLog(1, &got))
		require.Equal(t, *lookalike, got)
		requireValue(t, store, "k", string(lookalike.Data))
		if i == 1 {
			require.NoError(t, store.Purge(t.Context()))
		}
		require.NoError(t, store.Close())
	}
}

func TestLimitsApplyBeforeEncryption(t *testing.T) {
	path, largest := storePath(t), make([]byte, format.MaxValue+1)
	store := openStore(t, path, withKeys(keysOf(t, 1)))
	require.ErrorIs(t, store.Set([]byte("k"), largest), lowtide.ErrTooLarge)
	require.NoError(t, errors.Join(store.Set([]byte("k"), largest[1:]), store.Close()))
	value, err := openStore(t, storedForm(t, path).rebuild(t), withKeys(keysOf(t, 1))).Get([]byte("k"))
	require.NoError(t, err)
	require.Len(t, value, format.MaxValue)
}

// spy is a KeyWrapper that notes the data key.
type spy struct {
	lowtide.KeyWrapper
	dataKey []byte
}

func (s *spy) Wrap(key []byte) ([]byte, error) {
	s.dataKey = bytes.Clone(key)
	return s.KeyWrapper.Wrap(key)
}

func TestKeysAppearInNoLogLineErrorStatsOrFile(t *testing.T) {
	var said bytes.Buffer
	path, keys := plainStore(t), &spy{KeyWrapper: keysOf(t, 'k')}
	opts := withKeys(keys)
	opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &said, Level: hclog.Trace})
	store := openStore(t, path, opts)
	require.NoError(t, errors.Join(store.Purge(t.Context()), store.Verify(t.Context())))
	stats := store.Stats()
	require.NoError(t, store.Close())
	require.Contains(t, said.String(), "in the background")

	_, missing := lowtide.Open(path, withKeys(nil))
	_, wrong := lowtide.Open(path, withKeys(keysOf(t, 'w')))
	_, short := lowtide.StaticKeys(bytes.Repeat([]byte("k"), 31))
	for _, err := range []error{missing, wrong, short} {
		require.Error(t, err)
		fmt.Fprintf(&said, "%v %#[1]v", err)
	}
	fmt.Fprintf(&said, "%+v %#[1]v %+v", stats, withKeys(keys.KeyWrapper))
	require.NoError(t, json.NewEncoder(&said).Encode(stats))

	for _, key := range [][]byte{keys.dataKey[:9], []byte("kkkkkkkkk"), []byte("wwwwwwwww")} {
		for _, form := range []string{string(key), hex.EncodeToString(key), base64.StdEncoding.EncodeToString(key), strings.Trim(fmt.Sprintf("%d", key), "[]")} {
			require.NotContains(t, said.String(), form)
			require.Empty(t, filesWith(t, path, form))
		}
	}
}

func TestEncryptedGetLogAllocatesOnce(t *testing.T) {
	store, entry := openStore(t, sealedStore(t), withKeys(keysOf(t, 1))), new(raft.Log)
	var err error
	require.Equal(t, 1.0, testing.AllocsPerRun(1000, func() { err = store.GetLog(2, entry) }))
	require.NoError(t, err)
}

func TestCommittedYieldsDecryptedEntries(t *testing.T) {
	store, config := openStore(t, storePath(t), withKeys(keysOf(t, 1))), raft.DefaultConfig()
	config.LocalID, config.Logger = "a", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 5*time.Millisecond, 5*time.Millisecond, 5*time.Millisecond
	address, transport := raft.NewInmemTransport("")
	node, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore(), transport)
	require.NoError(t, err)
	defer func() { require.NoError(t, node.Shutdown().Error()) }()
	require.NoError(t, store.AttachRaft(node))
	require.NoError(t, node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "a", Address: address}}}).Error())
	<-node.LeaderCh()
	applied := node.Apply([]byte("secret"), 0)
	require.NoError(t, applied.Error())
	for entry, err := range store.Committed(t.Context(), applied.Index()) {
		require.NoError(t, err)
		require.Equal(t, "secret", string(entry.Data))
		break
	}
}
