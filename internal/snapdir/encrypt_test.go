package snapdir

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

func eachUnsealed(t *testing.T, test func(*testing.T, Options)) {
	t.Run("plain", func(t *testing.T) { test(t, plain) })
	t.Run("compressed", func(t *testing.T) { test(t, compressed) })
}

func encryptNow(s *Store) error { return s.encryptAll(rate.NewLimiter(rate.Inf, 0)) }

// finishes checks that a new process leaves the snapshot id whole, encrypted and alone.
func finishes(disk *simdisk.Disk, id string) error {
	s, err := Open(disk, base, sealed)
	if err != nil {
		return err
	}
	if _, err := whole(disk, sealed.Keys); err != nil {
		return err
	}
	if err := encryptNow(s); err != nil {
		return err
	}
	snapshot, err := Read(disk, dir, id)
	if err != nil || !snapshot.Sealed() || snapshot.HoldsPlain() || hasSecret(disk) {
		return errors.Join(err, fmt.Errorf("something is plain among %v", disk.Files(dir)))
	}
	_, err = whole(disk, sealed.Keys)
	return err
}

func hasSecret(disk *simdisk.Disk) bool {
	for _, path := range disk.Files(dir) {
		if bytes.Contains(must(disk.ReadFile(path)), []byte("secret")) {
			return true
		}
	}
	return false
}

func encrypting(disk *simdisk.Disk, opts Options) error {
	id := must(take(must(Open(disk, base, opts)), 1))
	s := must(Open(disk, base, sealed))
	return afterEveryPowerCut(disk, func() error { return encryptNow(s) }, func(cut *simdisk.Disk) error {
		if hasSecret(cut) && !must(Read(cut, dir, id)).HoldsPlain() {
			return fmt.Errorf("%v pass for encrypted", cut.Files(dir))
		}
		return finishes(cut, id)
	})
}

func TestAPowerCutWhileASnapshotIsEncryptedLeavesItWhole(t *testing.T) {
	eachUnsealed(t, func(t *testing.T, opts Options) {
		require.NoError(t, encrypting(simdisk.New(), opts))
		for _, why := range []vfs.Flush{flushNextState, flushNextMeta} {
			disk := simdisk.New()
			disk.SkipFlush(why)
			require.Error(t, encrypting(disk, opts), why)
		}
	})
}

func TestEncryptionGoesOnAfterAFailureAtAnyStep(t *testing.T) {
	eachUnsealed(t, func(t *testing.T, opts Options) {
		start, ids := diskWith(t, opts, 1)
		for n := 0; ; n++ {
			disk := start.Crash()
			s := open(t, disk, sealed)
			if !failing(disk, n, false, func() { _ = encryptNow(s) }) {
				require.Greater(t, n, 30)
				return
			}
			require.NoError(t, finishes(disk.Crash(), ids[0]), "operation %d failed", n)
		}
	})
}

// atEachStep runs work once for each of its operations, with other just before that one.
func atEachStep(t *testing.T, opts Options, work, other func(*Store, *simdisk.Disk, string)) {
	start, ids := diskWith(t, opts, 1)
	for n, reached := 0, true; reached; n++ {
		disk, seen := start.Crash(), 0
		s := open(t, disk, sealed)
		reached = false
		disk.SetHook(func(simdisk.Op) simdisk.Fault {
			if reached || !s.mu.TryLock() {
				return simdisk.Fault{}
			}
			s.mu.Unlock()
			seen++
			if seen > n {
				reached = true
				other(s, disk, ids[0])
			}
			return simdisk.Fault{}
		})
		work(s, disk, ids[0])
		disk.SetHook(nil)
		require.NoError(t, encryptNow(s), "at step %d", n)
		require.Empty(t, s.damaged, "at step %d", n)
		require.False(t, hasSecret(disk), "at step %d", n)
		_, err := whole(disk, sealed.Keys)
		require.NoError(t, err, "at step %d", n)
	}
}

func TestASnapshotIsEncryptedBesideAllElse(t *testing.T) {
	eachUnsealed(t, func(t *testing.T, opts Options) {
		encrypt := func(s *Store, _ *simdisk.Disk, _ string) { require.NoError(t, encryptNow(s)) }
		reading := func(s *Store, _ *simdisk.Disk, id string) { require.Equal(t, stateAt(1), must(read(s, id))) }
		reaping := func(s *Store, _ *simdisk.Disk, _ string) {
			must(take(s, 2))
			must(take(s, 3))
		}
		secondStore := func(_ *Store, disk *simdisk.Disk, _ string) { open(t, disk, sealed) }
		atEachStep(t, opts, encrypt, reading)
		atEachStep(t, opts, reading, encrypt)
		atEachStep(t, opts, encrypt, reaping)
		atEachStep(t, opts, encrypt, secondStore)
	})
}

func TestADamagedSnapshotIsNotGivenNewChecksums(t *testing.T) {
	eachUnsealed(t, func(t *testing.T, opts Options) {
		disk, ids := diskWith(t, opts, 1)
		file := must(disk.Open(statePath(disk, ids[0]), vfs.Write))
		must(file.WriteAt([]byte("rot"), 30))
		s := open(t, disk, sealed)
		require.ErrorIs(t, encryptNow(s), errs.ErrCorrupt)
		require.NoError(t, encryptNow(s), "it is not tried again")
		require.True(t, must(Read(disk, dir, ids[0])).HoldsPlain())
	})
}

func TestNoNewSnapshotHasADataKeyThatAnOldKeyOpens(t *testing.T) {
	disk, ids := diskWith(t, sealed, 1)
	old := must(Read(disk, dir, ids[0])).Key.Payload // as a backup has it
	next := must(Read(disk, dir, must(take(open(t, disk, withKeys(sealed, keys(2, 1))), 2))))
	_, err := next.open(keys(1), true)
	require.ErrorIs(t, err, seal.ErrWrongKey)
	next.Key.Payload = old
	_, err = next.open(keys(1), true)
	require.ErrorIs(t, err, errs.ErrCorrupt)
}

func TestAStateThatIsEncryptedOnItsWayHasTheSizeForetold(t *testing.T) {
	for _, size := range []int64{0, 1, maxBlock, maxBlock + 1} {
		w := must(NewWriter(raft.SnapshotMeta{}, Options{Keys: keys(1)}))
		var file bytes.Buffer
		require.NoError(t, w.Encode(&file, File{Content: bytes.NewReader(make([]byte, size)), Length: size}, nil))
		require.EqualValues(t, SealedLength(size), file.Len())
		check := func(envelope []byte) error {
			content := bytes.NewReader(file.Bytes())
			return File{Meta: w.Meta, Envelope: envelope, Content: content, Length: content.Size()}.Check(keys(1))
		}
		require.NoError(t, check(w.Envelope))
		require.ErrorIs(t, check(must(seal.NewDataKey().Wrap(keys(1)))), errs.ErrCorrupt)
	}
}
