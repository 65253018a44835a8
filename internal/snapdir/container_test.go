package snapdir

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

const testSalt = 0x2122232425262728

var (
	testKeys = must(seal.Static(make([]byte, seal.KeySize)))
	// The key is fixed, because the fuzzer's seeds are sealed in another process.
	envelope = must(hex.DecodeString("218f57f360828b2c11ebb9bbd1de358f815ef7e1c4e119570dc9bbe3efdafc6c6110663f6984" +
		"09a5619951eecbf695c80b6896c2c5d93274fb9d6430f01119fd47c2fd2386facad33837fa85"))
	testKey = must(seal.Unwrap(testKeys, envelope))
	text    = bytes.Repeat([]byte("0123456789"), 35)
)

// encode returns a container of blocks of 100 bytes.
func encode(opts Options, state []byte) (Meta, []byte) { return encodeWith(testKey, opts, state) }

func encodeWith(key seal.DataKey, opts Options, state []byte) (Meta, []byte) {
	opts.BlockSize = 100
	w := must(NewWriter(raft.SnapshotMeta{Version: 1, ID: "4-100-1700000000000", Term: 4, Index: 100}, opts))
	w.Meta.Container.Salt = testSalt
	w.codec = newCodec(w.Meta, &key)
	var file bytes.Buffer
	w.Start(&file)
	must(w.Write(state))
	must(0, w.Finish())
	return w.Meta, file.Bytes()
}

func snapshotOf(meta Meta, file []byte) Snapshot {
	disk := simdisk.New()
	must(0, disk.WriteFile("/s/"+ContainerFile, file))
	must(0, disk.WriteFile("/s/"+MetaFile, must(meta.Encode())))
	s := Snapshot{Meta: meta, Path: "/s", fs: disk}
	s.Key.Payload = envelope
	return s
}

func (s Snapshot) readAll() ([]byte, error) {
	r, err := s.open(testKeys, true)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// split cuts a container into copies of its blocks, as far as their headers lead.
func split(file []byte) (blocks [][]byte) {
	for len(file) >= headerSize {
		size := min(headerSize+int64(decodeHeader(file).stored), int64(len(file)))
		blocks, file = append(blocks, bytes.Clone(file[:size])), file[size:]
	}
	return append(blocks, file)
}

// forge joins blocks, and makes their checksums good.
func forge(blocks ...[]byte) []byte {
	for _, block := range blocks {
		if len(block) >= headerSize {
			le.PutUint32(block, codec{Container: &Container{Salt: testSalt}}.checksum(decodeHeader(block), block))
		}
	}
	return slices.Concat(blocks...)
}

func moveTo(position uint64, block []byte) []byte {
	le.PutUint64(block[8:], position)
	return block
}

func TestStateOfEveryLengthComesBack(t *testing.T) {
	for _, layout := range []Options{{Compress: true}, {Keys: testKeys}, {Compress: true, Keys: testKeys}} {
		for _, length := range []int{0, 1, 99, 100, 101, 200, 499, 500, 501, 1400} {
			state := bytes.Repeat(text, 4)[:length]
			meta, file := encode(layout, state)
			s := snapshotOf(meta, file)
			require.EqualValues(t, length, s.Size)
			require.Equal(t, state, must(s.readAll()))
			var done int64
			require.NoError(t, s.Check(t.Context(), nil, func(n, _ int64) { done = n }))
			require.EqualValues(t, len(file), done)
		}
	}
}

func TestSealedBlocksThatWereEditedAreRefusedThoughTheirChecksumsAreGood(t *testing.T) {
	meta, file := encode(Options{Keys: testKeys}, text)
	_, other := encodeWith(seal.NewDataKey(), Options{Keys: testKeys}, text)
	for name, edit := range map[string]func(m *Meta, b [][]byte) []byte{
		"a byte": func(_ *Meta, b [][]byte) []byte { b[1][50]++; return forge(b...) },
		"swapped": func(_ *Meta, b [][]byte) []byte {
			b[1], b[2] = moveTo(100, b[2]), moveTo(200, b[1])
			return forge(b...)
		},
		"from another snapshot": func(_ *Meta, b [][]byte) []byte { b[1] = split(other)[1]; return forge(b...) },
		"ended early":           func(m *Meta, b [][]byte) []byte { m.Size = 100; return forge(b[0], moveTo(100, b[4])) },
		"another index":         func(m *Meta, b [][]byte) []byte { m.Index++; return forge(b...) },
		"another term":          func(m *Meta, b [][]byte) []byte { m.Term++; return forge(b...) },
	} {
		m := meta
		edited := edit(&m, split(file))
		s := snapshotOf(m, edited)
		require.NoError(t, s.Check(t.Context(), nil, func(_, _ int64) {}), "%s: the checksums are good", name)
		assert.ErrorIs(t, s.Check(t.Context(), testKeys, func(_, _ int64) {}), errs.ErrCorrupt, name)
		got, err := s.readAll()
		assert.ErrorIs(t, err, errs.ErrCorrupt, name)
		assert.True(t, len(got) <= 100 && bytes.HasPrefix(text, got), name)
	}
}

func TestAContainerThatClaimsMoreThanItHoldsIsRefused(t *testing.T) {
	meta, file := encode(Options{Compress: true}, text)
	refusedAtOpen := func(size int64, file []byte) {
		t.Helper()
		m := meta
		m.Size = size
		_, err := snapshotOf(m, file).open(nil, true)
		assert.ErrorIs(t, err, errs.ErrCorrupt)
	}
	b := split(file)
	refusedAtOpen(meta.Size+1, file)
	refusedAtOpen(meta.Size-1, file)
	refusedAtOpen(1<<62, forge(b[0], moveTo(1<<62, b[4])))

	bomb := must(zstd.NewWriter(nil, zstd.WithWindowSize(1<<16))).EncodeAll(make([]byte, 4*maxBlock), nil)
	short := split(file)[0][headerSize:]
	for name, block := range map[string][]byte{
		"a block is missing":     nil,
		"a huge block":           header{length: 1 << 31, stored: 1 << 31}.appendTo(nil),
		"a body past the end":    header{length: maxBlock, stored: maxBlock}.appendTo(nil),
		"a huge compressed one":  append(header{flags: flagCompressed, length: 4 * maxBlock, stored: uint32(len(bomb))}.appendTo(nil), bomb...),
		"it inflates too far":    append(header{flags: flagCompressed, length: maxBlock, stored: uint32(len(bomb))}.appendTo(nil), bomb...),
		"it inflates too little": append(header{flags: flagCompressed, length: maxBlock, stored: uint32(len(short))}.appendTo(nil), short...),
	} {
		m := meta
		m.Size = maxBlock
		got, err := snapshotOf(m, forge(block, moveTo(maxBlock, split(file)[4]))).readAll()
		assert.ErrorIs(t, err, errs.ErrCorrupt, name)
		assert.Empty(t, got, name)
	}
}

func TestCheckStopsWhenItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	err := snapshotOf(encode(Options{Compress: true}, text)).Check(ctx, nil, func(_, _ int64) {
		calls++
		cancel()
	})
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, calls)
}

func TestTheCodeWritesWhatTheDocumentShows(t *testing.T) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../docs/format.md"))), "\n## Snapshots\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var block []byte
	for _, row := range regexp.MustCompile("(?m)^\\| (\\d+) \\| (\\d+) \\| [^|]+ \\| `([0-9a-f]+)` \\|").FindAllStringSubmatch(section, -1) {
		field := must(hex.DecodeString(row[3]))
		require.Equal(t, row[1:3], []string{strconv.Itoa(len(block)), strconv.Itoa(len(field))})
		block = append(block, field...)
	}
	meta, file := encode(Options{Compress: true}, append(text[:100:100], "abc"...))
	assert.Equal(t, hex.EncodeToString(split(file)[1]), hex.EncodeToString(block))
	assert.Contains(t, section, string(must(meta.Encode())))
}

// The checksums are made good, or the fuzzer would never get past them.
func FuzzContainer(f *testing.F) {
	for _, layout := range []Options{{Compress: true}, {Keys: testKeys}, {Compress: true, Keys: testKeys}} {
		for _, state := range [][]byte{nil, text[:7], text} {
			meta, file := encode(layout, state)
			f.Add(file, meta.Size, layout.Keys != nil)
		}
	}
	f.Fuzz(func(t *testing.T, file []byte, size int64, sealed bool) {
		meta := Meta{Container: &Container{Version: 1, Salt: testSalt, Compressed: true, Sealed: sealed}}
		meta.Term, meta.Index, meta.Size = 4, 100, max(size, 0)
		s := snapshotOf(meta, forge(split(file)...))
		got, err := s.readAll()
		require.LessOrEqual(t, int64(len(got)), s.Size)
		if err == nil {
			require.EqualValues(t, s.Size, len(got))
			require.NoError(t, s.Check(t.Context(), nil, func(_, _ int64) {}))
		} else {
			require.ErrorIs(t, err, errs.ErrCorrupt)
		}
		if sealed {
			require.True(t, bytes.HasPrefix(text, got))
		}
	})
}

func FuzzMeta(f *testing.F) {
	meta, _ := encode(Options{Compress: true}, text)
	encoded := must(meta.Encode())
	f.Add(encoded, false)
	fields, _, _ := bytes.Cut(encoded, []byte(checksumField))
	f.Add(fields, true)
	f.Add([]byte(`{"Version":1,"ID":"1-2-3","Configuration":{"Servers":[{"Suffrage":0,"ID":"a"}]},"CRC":"AAAAAAAAAAA="}`), false)
	f.Fuzz(func(t *testing.T, content []byte, addChecksum bool) {
		if addChecksum {
			content = withChecksum(content)
		}
		if m, err := DecodeMeta(content); err == nil {
			require.Equal(t, m, must(DecodeMeta(must(m.Encode()))))
		}
	})
}

func TestARestoreNeverGetsAllOfAPlainStateThatIsDamagedAfterOpen(t *testing.T) {
	disk, ids := diskWith(t, plain, 1)
	_, state, err := open(t, disk, plain).Open(ids[0])
	require.NoError(t, err)
	require.NoError(t, disk.Flip(statePath(disk, ids[0]), 7))
	_, err = io.ReadFull(state, make([]byte, len(stateAt(1))))
	require.ErrorIs(t, err, errs.ErrCorrupt)
}

func TestAFileOfAnotherLengthThanItsDescriptionSaysIsRefused(t *testing.T) {
	meta, container := encode(Options{Compress: true}, text)
	for _, file := range []File{{Length: int64(len(container))}, {Meta: meta, Length: int64(len(container))}} {
		for _, content := range [][]byte{container, container[:len(container)-1], append(slices.Clip(container), 0)} {
			file.Content = bytes.NewReader(content)
			_, err := file.Copy(io.Discard)
			require.Equal(t, len(content) != len(container), errors.Is(err, errs.ErrCorrupt), err)
		}
	}
}
