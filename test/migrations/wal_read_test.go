//go:build linux || darwin

package migrations

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
)

func randomBatch(random *rand.Rand, first uint64) (entries []*raft.Log) {
	field := func(most int) []byte {
		return [][]byte{nil, {}, bytes.Repeat([]byte{byte(random.IntN(5))}, random.IntN(most))}[min(2, random.IntN(6))]
	}
	times := []time.Time{{}, time.Unix(1e9, 1), time.Unix(2e9, 2).UTC(), time.Unix(-1e9, 0).In(time.FixedZone("", 3*3600))}
	for i := range 1 + random.Uint64N(5) {
		entries = append(entries, &raft.Log{
			Index: first + i, Term: random.Uint64() >> random.IntN(64), Type: raft.LogType(random.Uint32()),
			Data: field(200), Extensions: field(10), AppendedAt: times[random.IntN(len(times))],
		})
	}
	return entries
}

// The oracle is the open raft-wal: once reopened, v0.4.0 cannot read a segment whose end it has truncated.
func TestWeReadWhatRaftWALReads(t *testing.T) {
	for seed := range uint64(6) {
		random, path := rand.New(rand.NewPCG(seed, 0)), filepath.Join(t.TempDir(), "wal")
		w := openWAL(t, path)
		for step := range 40 {
			got, err := readWAL(t, around(t, path).plantWAL(t))
			require.NoError(t, err, "seed %d, step %d", seed, step)
			require.Equal(t, logOf(t, w), got, "seed %d, step %d", seed, step)

			first, _ := w.FirstIndex()
			last, _ := w.LastIndex()
			within := first + random.Uint64N(last-first+1)
			switch choice := random.IntN(20); {
			case last == 0:
				err = w.StoreLogs(randomBatch(random, 1+random.Uint64N(3)<<40))
			case choice == 0:
				err = w.DeleteRange(first, last)
			case choice < 3:
				err = w.DeleteRange(first, within)
			case choice < 6:
				err = w.DeleteRange(within, last)
			default:
				err = w.StoreLogs(randomBatch(random, last+1))
			}
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
	}
}

// Each append is torn, and the next goes over what raft-wal's recovery has left of it.
func TestATornTailEndsWhereRaftWALEndsIt(t *testing.T) {
	dropped := 0
	for seed := range uint64(12) {
		random, path := rand.New(rand.NewPCG(seed, 1)), filepath.Join(t.TempDir(), "wal")
		w, err := tryWAL(path, 32<<10, nil)
		require.NoError(t, err)
		tail := segmentsIn(t, path)[0]
		for step := range 12 {
			before := readFile(t, tail)
			last, _ := w.LastIndex()
			err := w.StoreLogs(randomBatch(random, last+1))
			if errors.Is(err, wal.ErrSealed) { // it has taken what was left for an index
				break
			}
			require.NoError(t, err)
			whole := logOf(t, w)
			require.NoError(t, w.Close())
			const sector = 64
			written := readFile(t, tail)
			after := bytes.Clone(written)
			for at := 0; at < len(after); at += sector {
				if random.IntN(8) == 0 {
					copy(after[at:at+sector], before[at:])
				}
			}
			require.NoError(t, os.WriteFile(tail, after, 0o600))

			got, refusal := readWAL(t, path)
			w, err = tryWAL(path, 32<<10, nil)
			require.NoError(t, err)
			if refusal != nil { // then raft-wal has been misled by what was left, and keeps a torn append
				require.ErrorIs(t, refusal, lowtide.ErrCorrupt)
				kept, _ := w.LastIndex()
				sound := []uint64{last, uint64(len(whole))}
				if !bytes.Equal(written, after) {
					sound = sound[:1]
				}
				require.NotContains(t, sound, kept, "seed %d, step %d", seed, step)
				break
			}
			require.Contains(t, []int{int(last), len(whole)}, len(got))
			require.Equal(t, logOf(t, w), got, "seed %d, step %d", seed, step)
			if uint64(len(got)) == last {
				dropped++
			}
		}
		require.NoError(t, w.Close())
	}
	require.Greater(t, dropped, 20)
}

func TestACrashInARotationLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "wal")
	w, s := openWAL(t, path), steady(3, 400)
	early := around(t, path)
	require.NoError(t, w.StoreLogs(s.entries))
	want, segments := logOf(t, w), segmentsIn(t, path)
	require.NoError(t, w.Close())
	require.Len(t, segments, 2)

	early[filepath.Join("wal", filepath.Base(segments[0]))] = readFile(t, segments[0])
	require.NoError(t, os.Remove(segments[1]))
	for _, left := range []string{early.plantWAL(t), path} { // before the tail is listed, and before it is made
		got, err := readWAL(t, left)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

// Only the last append is beyond that: nothing tells damage to it from a torn write.
func TestDamageToARaftWALSegmentIsAnErrorAndNeverAShorterLog(t *testing.T) {
	s := steady(27, 30)
	path := s.inWAL(t)
	want, err := readWAL(t, path)
	require.NoError(t, err)
	segments := segmentsIn(t, path)
	require.Len(t, segments, 2)
	judge := func(what string) (refused bool) {
		got, err := readWAL(t, path)
		if err == nil {
			require.Equal(t, want, got, what)
			return false
		}
		require.ErrorIs(t, err, lowtide.ErrCorrupt, what)
		return true
	}
	for _, name := range segments {
		sound := readFile(t, name)
		end := len(sound)
		if name == segments[1] {
			end = bytes.Index(sound, []byte{25, 7, 0, 30}) - 8 // the frame of entry 25
		}
		require.Greater(t, end, 400)
		for at := range end {
			damaged := bytes.Clone(sound)
			damaged[at] ^= 1 << (at % 7)
			require.NoError(t, os.WriteFile(name, damaged, 0o600))
			judge(fmt.Sprint(name, " flipped at ", at))
		}
		for at := 0; at+64 <= end; at += 64 {
			damaged := bytes.Clone(sound)
			clear(damaged[at : at+64])
			require.NoError(t, os.WriteFile(name, damaged, 0o600))
			require.True(t, judge(fmt.Sprint(name, " zeroed at ", at)))
		}
		require.NoError(t, os.WriteFile(name, sound[:end-8], 0o600))
		require.True(t, judge(name+" cut short"))
		require.NoError(t, os.WriteFile(name, sound, 0o600))
	}
	require.NoError(t, os.WriteFile(segments[0], readFile(t, segments[1]), 0o600))
	require.True(t, judge("another segment"))
	require.NoError(t, os.Remove(segments[0]))
	require.True(t, judge("a segment missing"))
}

func editListing(t *testing.T, path string, edit func(listing []byte) []byte) {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(path, "wal-meta.db"), 0o600, &bbolt.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		bucket, key := tx.Bucket([]byte("wal-meta")), []byte("m")
		if edited := edit(bytes.Clone(bucket.Get(key))); edited != nil {
			return bucket.Put(key, edited)
		}
		return bucket.Delete(key)
	}))
	require.NoError(t, db.Close())
}

func replacing(old, with string) func([]byte) []byte {
	return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) }
}

func TestADamagedListOfSegmentsIsRefusedUntouched(t *testing.T) {
	sound := around(t, steady(27, 30).inWAL(t))
	older := around(t, steady(3, 30).inWAL(t))
	edit := func(change func([]byte) []byte) func(string) {
		return func(path string) { editListing(t, path, change) }
	}
	for what, damage := range map[string]func(path string){
		"no list":        edit(func([]byte) []byte { return nil }),
		"no JSON":        edit(replacing("]", "")),
		"no segments":    edit(replacing(`"Segments"`, `"Segmentz"`)),
		"a gap":          edit(replacing(`"MaxIndex":15`, `"MaxIndex":14`)),
		"another tail":   edit(replacing(`"ID":1`, `"ID":9`)),
		"a renamed tail": edit(replacing(`"BaseIndex":16`, `"BaseIndex":12`)),
		"no database":    func(path string) { require.NoError(t, os.Remove(filepath.Join(path, "wal-meta.db"))) },
		"an older database": func(path string) {
			require.NoError(t, os.WriteFile(filepath.Join(path, "wal-meta.db"), older["wal/wal-meta.db"], 0o600))
		},
	} {
		path := sound.plantWAL(t)
		damage(path)
		before := around(t, path)
		require.ErrorIs(t, migrate.FromWAL(t.Context(), path, migrate.Options{}), lowtide.ErrCorrupt, what)
		require.Equal(t, before, around(t, path), what)
	}
}

type textCodec struct{}

func (textCodec) ID() uint64                     { return 70_000 }
func (textCodec) Decode([]byte, *raft.Log) error { return nil }

func (textCodec) Encode(entry *raft.Log, w io.Writer) error {
	_, err := fmt.Fprintf(w, "%d %q", entry.Index, entry.Data)
	return err
}

func TestACustomCodecIsRefusedByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "wal")
	w, err := tryWAL(path, 1024, textCodec{})
	require.NoError(t, err)
	require.NoError(t, errors.Join(w.StoreLogs(steady(1, 5).entries), w.Close()))

	// v0.4.0 records the ID of its own codec.
	err = migrate.FromWAL(t.Context(), path, migrate.Options{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "entry 1 in the form of a custom codec")

	editListing(t, path, replacing(`"Codec":1`, `"Codec":70000`))
	err = migrate.FromWAL(t.Context(), path, migrate.Options{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "the custom codec 70000")
	require.Equal(t, []string{"wal"}, namesAround(t, path))
}
