package offline

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
)

// whole is all that a backup holds.
type whole struct {
	Manifest
	entries []raft.Log
	keys    [][2]string
	state   []byte
}

var storedAt = time.Unix(1700000000, 0)

func sample(opts snapdir.Options, state []byte, sizes ...int) (b whole) {
	var file bytes.Buffer
	writer := must(snapdir.NewWriter(raft.SnapshotMeta{Version: 1, ID: "4-100-7", Index: 100, Term: 4}, opts))
	writer.Start(&file)
	must(writer.Write(state))
	do(writer.Finish())
	meta := writer.Meta
	b.Manifest = Manifest{Taken: storedAt, Term: 5, Commit: 99, First: 100, Entries: uint64(len(sizes)), Snapshot: &meta, StateSize: int64(file.Len())}
	for i, size := range sizes {
		b.entries = append(b.entries, raft.Log{Index: 100 + uint64(i), Term: 4, Data: bytes.Repeat([]byte{byte(i)}, size), AppendedAt: storedAt.UTC()})
	}
	b.keys, b.state = [][2]string{{"a", "x"}, {"b", ""}}, file.Bytes()
	return b
}

func (b whole) writeTo(w *archiveWriter) error {
	err := w.Begin(b.Manifest)
	for _, entry := range b.entries {
		err = errors.Join(err, w.Entry(&entry, storedAt))
	}
	for _, pair := range b.keys {
		err = errors.Join(err, w.Key(pair[0], []byte(pair[1])))
	}
	if err != nil || b.Snapshot == nil {
		return err
	}
	_, err = snapdir.File{Meta: *b.Snapshot, Content: bytes.NewReader(b.state), Length: b.StateSize}.Copy(w)
	return err
}

func (b whole) encode(t testing.TB) []byte {
	var stream bytes.Buffer
	w := newArchiveWriter(t.Context(), &stream)
	require.NoError(t, errors.Join(b.writeTo(w), w.Finish()))
	return stream.Bytes()
}

func decode(stream []byte) (b whole, err error) {
	r, err := newArchiveReader(bytes.NewReader(stream))
	for again := err == nil; again; again = errors.Is(err, errRestart) {
		b, err = decodeAttempt(r)
	}
	return b, err
}

func decodeAttempt(r *archiveReader) (b whole, err error) {
	if b.Manifest, err = r.Manifest(); err != nil {
		return b, err
	}
	if err := r.Entries(0, func(entry Entry) error {
		b.entries = append(b.entries, *entry.Log)
		b.entries[len(b.entries)-1].Data = bytes.Clone(entry.Data)
		return nil
	}); err != nil {
		return b, err
	}
	if err := r.Keys(func(key string, value []byte) error {
		b.keys = append(b.keys, [2]string{key, string(value)})
		return nil
	}); err != nil {
		return b, err
	}
	var state bytes.Buffer
	err = r.Finish(func(file snapdir.File) error {
		_, err := file.Copy(&state)
		return err
	})
	b.state = state.Bytes()
	return b, err
}

// forge makes every block's checksum good, as far as the stream has blocks.
func forge(stream []byte) []byte {
	stream = bytes.Clone(stream)
	if len(stream) < archiveHeaderSize {
		return stream
	}
	sum := format.Sum(0, stream[:archiveHeaderSize-4])
	le.PutUint32(stream[archiveHeaderSize-4:], sum)
	for rest := stream[archiveHeaderSize:]; len(rest) >= blockHeaderSize; {
		size := min(int64(len(rest)), blockHeaderSize+int64(le.Uint32(rest[8:])))
		sum = format.Sum(sum, rest[4:size])
		le.PutUint32(rest, sum)
		rest = rest[size:]
	}
	return stream
}

func TestWhatIsWrittenIsReadAcrossBlocks(t *testing.T) {
	sizes := append(slices.Repeat([]int{1000}, 2500), 3*maxBlock, 0, maxBlock-itemHead)
	for _, opts := range []snapdir.Options{{}, {Compress: true, BlockSize: 999}} {
		want := sample(opts, bytes.Repeat([]byte("state"), maxBlock/2), sizes...)
		got, err := decode(want.encode(t))
		require.NoError(t, err)
		assert.True(t, assert.ObjectsAreEqual(want, got))
	}
}

func TestEveryFlipCutAndAdditionIsDamage(t *testing.T) {
	stream := sample(snapdir.Options{}, []byte("state"), 3, 0).encode(t)
	for at := range stream {
		flipped := bytes.Clone(stream)
		flipped[at] ^= 0x04
		for _, bad := range [][]byte{flipped, stream[:max(1, at)], append(slices.Clip(stream), stream[:at+1]...)} {
			_, err := decode(bad)
			require.ErrorIs(t, err, errs.ErrCorrupt, "at %d", at)
		}
	}
}

func TestOnlyTheLastAttemptCounts(t *testing.T) {
	damaged, want := sample(snapdir.Options{}, []byte("state"), 1, 2, 3), sample(snapdir.Options{Compress: true}, []byte("older"), 4)
	damaged.state[0]++
	var stream bytes.Buffer
	w := newArchiveWriter(t.Context(), &stream)
	require.NoError(t, errors.Join(w.Begin(damaged.Manifest), w.Entry(&damaged.entries[0], storedAt)))
	require.ErrorIs(t, damaged.writeTo(w), errs.ErrCorrupt)
	require.NoError(t, errors.Join(want.writeTo(w), w.Finish()))
	got, err := decode(stream.Bytes())
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

// These streams have good checksums, so only the reader's own checks stand in the way.
func TestAStreamThatNoWriterMadeIsRefused(t *testing.T) {
	good := sample(snapdir.Options{}, []byte("state"), 3, 3)
	const manifest = archiveHeaderSize + blockHeaderSize
	stream := good.encode(t)
	log := manifest + int(le.Uint32(stream[manifest-4:])) + blockHeaderSize
	keys := log + int(le.Uint32(stream[log-4:])) + blockHeaderSize
	set := func(at int, value uint32) []byte {
		changed := bytes.Clone(stream)
		le.PutUint32(changed[at:], value)
		return changed
	}
	withID := func(id string) []byte {
		meta := *good.Snapshot
		meta.ID = id
		from, _ := good.Snapshot.Encode()
		to, _ := meta.Encode()
		require.Len(t, to, len(from))
		return bytes.Replace(stream, from, to, 1)
	}
	withKey := func(key string) []byte {
		b := good
		b.keys = [][2]string{{key, ""}}
		return b.encode(t)
	}
	for name, bad := range map[string][]byte{
		"an ID that leaves the directory": withID("../../x"),
		"an absolute ID":                  withID("/tmp/xx"),
		"the ID of another index":         withID("4-101-7"),
		"a huge block":                    set(manifest-4, 1<<31),
		"a huge term":                     set(manifest+12, 1<<31),
		"a log that leaves a gap":         set(manifest+24, 102),
		"more entries than it has":        set(manifest+36, 1<<20),
		"fewer entries than it has":       set(manifest+32, 1),
		"a huge state":                    set(manifest+52, 1<<20),
		"a huge entry":                    set(log+clockSize+4, format.MaxEntry),
		"an entry over the limit":         set(log+clockSize+4, 1<<31),
		"a huge value":                    set(keys+4, format.MaxValue),
		"a vote":                          withKey("LastVoteCand"),
		"an empty key":                    withKey(""),
		"another state":                   bytes.Replace(stream, []byte("state"), []byte("stale"), 1),
	} {
		heaptest.Bounded(t, len(bad), func() {
			_, err := decode(forge(bad))
			assert.ErrorIs(t, err, errs.ErrCorrupt, name)
		})
	}
	for _, newer := range [][]byte{set(len(archiveMagic), archiveVersion+1), set(manifest+40, 1<<20)} {
		_, err := decode(forge(newer))
		assert.ErrorIs(t, err, errs.ErrNewerFormat)
	}
}

func TestAnOutputsErrorIsKept(t *testing.T) {
	_, closed := io.Pipe()
	require.NoError(t, closed.Close())
	w := newArchiveWriter(t.Context(), closed)
	assert.ErrorIs(t, sample(snapdir.Options{}, nil, 1).writeTo(w), io.ErrClosedPipe)
	assert.ErrorIs(t, w.Finish(), io.ErrClosedPipe)
}

// The page's tables, one after the other, are a whole backup.
func TestTheCodeWritesWhatTheDocumentShows(t *testing.T) {
	page, err := os.ReadFile("../../docs/format.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Backups\n")
	var shown []byte
	for _, row := range regexp.MustCompile("(?m)^\\| (\\d+) \\| (\\d+) \\| [^|]+ \\| `([0-9a-f]+)` \\|").FindAllStringSubmatch(section, -1) {
		field, err := hex.DecodeString(row[3])
		require.NoError(t, err)
		require.Equal(t, row[1:3], []string{strconv.Itoa(len(shown)), strconv.Itoa(len(field))})
		shown = append(shown, field...)
	}
	b := whole{
		Manifest: Manifest{Taken: storedAt, Term: 4, Commit: 1, First: 1, Entries: 1},
		entries:  []raft.Log{{Index: 1, Term: 4, Data: []byte("abc"), AppendedAt: storedAt.UTC()}},
		keys:     [][2]string{{"a", "xy"}},
	}
	assert.Equal(t, hex.EncodeToString(b.encode(t)), hex.EncodeToString(shown))

	added := hex.EncodeToString(must(b.Manifest.encode()))
	_, section, _ = strings.Cut(section, "\n### Layout\n")
	for _, row := range regexp.MustCompile("(?m)^\\| \\d+ \\| [a-z ]+ \\| `([0-9a-f]+)` \\|").FindAllStringSubmatch(section, -1) {
		added += row[1]
	}
	b.Layout = Layout{Log: "l", Snapshots: "s", Stable: "t", StableIsBolt: true}
	assert.Equal(t, hex.EncodeToString(must(b.Manifest.encode())), added)
}

// The checksums are made good, or the fuzzer would never get past them.
func FuzzReader(f *testing.F) {
	for _, opts := range []snapdir.Options{{}, {Compress: true, BlockSize: 8}} {
		f.Add(sample(opts, []byte("the state of a node"), 3, 0).encode(f))
	}
	f.Add(apartBackup())
	f.Fuzz(func(t *testing.T, stream []byte) {
		var got whole
		var err error
		const twoBlocks = 2 * maxBlock / 128 // in the unit of Bounded
		heaptest.Bounded(t, len(stream)+twoBlocks, func() { got, err = decode(forge(stream)) })
		if err != nil {
			require.True(t, errors.Is(err, errs.ErrCorrupt) || errors.Is(err, ErrNotBackup) || errors.Is(err, errs.ErrNewerFormat), err)
			return
		}
		require.Len(t, got.entries, int(got.Entries))
		require.Len(t, got.state, int(got.StateSize))
		if got.Snapshot != nil {
			require.Regexp(t, `^\d+-\d+-\d+$`, got.Snapshot.ID)
		}
	})
}
