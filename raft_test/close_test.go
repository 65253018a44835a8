package conformance

import (
	"runtime"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// calls has every method that raft uses. On a store with entries 1 to 3 and a
// term, each succeeds for n = 1, 2, 3 and so on.
var calls = map[string]func(s store, n uint64) error{
	"FirstIndex":  func(s store, _ uint64) error { _, err := s.FirstIndex(); return err },
	"LastIndex":   func(s store, _ uint64) error { _, err := s.LastIndex(); return err },
	"GetLog":      func(s store, _ uint64) error { return s.GetLog(3, new(raft.Log)) },
	"StoreLog":    func(s store, n uint64) error { return s.StoreLog(entry(3+n, 1)) },
	"StoreLogs":   func(s store, _ uint64) error { return s.StoreLogs(span(1, 2, 2)) },
	"DeleteRange": func(s store, _ uint64) error { return s.DeleteRange(1, 2) },
	"Set":         func(s store, _ uint64) error { return s.Set([]byte("user"), []byte("value")) },
	"SetUint64":   func(s store, n uint64) error { return s.SetUint64([]byte("CurrentTerm"), n) },
	"Get":         func(s store, _ uint64) error { _, err := s.Get([]byte("CurrentTerm")); return err },
	"GetUint64":   func(s store, _ uint64) error { _, err := s.GetUint64([]byte("CurrentTerm")); return err },
}

func TestCallsAfterCloseFail(t *testing.T) {
	onLowtide(t, func(t *testing.T, s *subject) {
		require.NoError(t, fill(3)(s))
		require.NoError(t, s.Close())
		require.NoError(t, s.Close())
		for name, call := range calls {
			assert.ErrorIs(t, call(s, 1), lowtide.ErrClosed, name)
		}
	})
}

func TestCloseBesideCallsInFlight(t *testing.T) {
	onLowtide(t, func(t *testing.T, s *subject) {
		require.NoError(t, fill(3)(s))
		require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 0))

		var started, done sync.WaitGroup
		var mu sync.Mutex
		succeeded := map[string]uint64{}
		for name, call := range calls {
			started.Add(1)
			done.Go(func() {
				assert.NoError(t, call(s, 1), name)
				started.Done()
				for n := uint64(2); ; n++ {
					if err := call(s, n); err != nil {
						assert.ErrorIs(t, err, lowtide.ErrClosed, name)
						mu.Lock()
						defer mu.Unlock()
						succeeded[name] = n - 1
						return
					}
					runtime.Gosched()
				}
			})
		}
		started.Wait()
		for range 2 {
			done.Go(func() { assert.NoError(t, s.Close()) })
		}
		done.Wait()

		s.reopen()
		for index := uint64(3); index <= 3+succeeded["StoreLog"]; index++ {
			require.Equal(t, entry(index, 1), s.get(index))
		}
		term, err := s.GetUint64([]byte("CurrentTerm"))
		require.NoError(t, err)
		require.GreaterOrEqual(t, term, succeeded["SetUint64"])
	})
}
