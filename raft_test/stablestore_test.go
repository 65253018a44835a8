package conformance

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// stableKeys has raft's own keys, which lowtide keeps apart, and a user's.
var stableKeys = []string{"CurrentTerm", "LastVoteTerm", "LastVoteCand", "user", "\x00\xff"}

func (s *subject) requireValue(key string, want []byte) {
	s.t.Helper()
	got, err := s.Get([]byte(key))
	require.NoError(s.t, err, "key %q", key)
	require.Equal(s.t, string(want), string(got), "key %q", key)
}

func TestMissingKeyIsNotFound(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *subject) {
		for _, key := range stableKeys {
			value, err := s.Get([]byte(key))
			require.EqualError(t, err, "not found", "raft compares the text")
			require.Nil(t, value)

			n, err := s.GetUint64([]byte(key))
			require.EqualError(t, err, "not found")
			require.Zero(t, n)
		}
	})
}

func TestLastValueSetWins(t *testing.T) {
	values := [][]byte{[]byte("first"), bytes.Repeat([]byte("long"), 10_000), []byte("short"), {}}
	onEveryStore(t, func(t *testing.T, s *subject) {
		for _, value := range values {
			for i, key := range stableKeys {
				require.NoError(t, s.Set([]byte(key), bytes.Repeat(value, i+1)))
			}
			s.nowAndReopened(func() {
				for i, key := range stableKeys {
					s.requireValue(key, bytes.Repeat(value, i+1))
				}
			})
		}
	})
}

func TestUint64IsEightBigEndianBytesUnderTheSameKey(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *subject) {
		for _, key := range stableKeys {
			require.NoError(t, s.SetUint64([]byte(key), 0x0102030405060708))
			s.requireValue(key, []byte{1, 2, 3, 4, 5, 6, 7, 8})

			require.NoError(t, s.Set([]byte(key), []byte{255, 255, 255, 255, 255, 255, 255, 254}))
			n, err := s.GetUint64([]byte(key))
			require.NoError(t, err)
			require.Equal(t, uint64(math.MaxUint64-1), n)
		}
	})
}

func TestEmptyKeyIsRefused(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *subject) {
		require.Error(t, s.Set(nil, []byte("value")))
		require.Error(t, s.SetUint64([]byte{}, 1))
		_, err := s.Get(nil)
		require.EqualError(t, err, "not found")
	})
}

func TestGetUint64OfAnotherLengthIsAnError(t *testing.T) {
	onLowtide(t, func(t *testing.T, s *subject) {
		for _, length := range []int{0, 7, 9} {
			require.NoError(t, s.Set([]byte("CurrentTerm"), make([]byte, length)))
			_, err := s.GetUint64([]byte("CurrentTerm"))
			require.Error(t, err, "%d bytes", length)
			require.NotErrorIs(t, err, lowtide.ErrKeyNotFound, "raft would take that for term 0")
		}
	})
}

func TestValuesShareNoMemoryWithTheStore(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *subject) {
		for _, name := range stableKeys {
			key, value := []byte(name), []byte("value")
			require.NoError(t, s.Set(key, value))
			got, err := s.Get(key)
			require.NoError(t, err)
			clear(key)
			clear(value)
			clear(got)
			s.requireValue(name, []byte("value"))
		}
	})
}

func TestKeysSurviveAWipeOfTheLog(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *subject) {
		require.NoError(t, s.Set([]byte("LastVoteCand"), []byte("node")))
		require.NoError(t, fill(200)(s))
		require.NoError(t, s.DeleteRange(0, maxIndex))
		s.nowAndReopened(func() { s.requireValue("LastVoteCand", []byte("node")) })
	})
}
