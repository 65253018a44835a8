package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// script is an endless series of calls, and the state after those so far. It is
// the same in every process.
type script struct {
	steps uint64
	first uint64
	terms []uint64 // of the entries from first on
	vote  uint64
}

func scriptEntry(index, term uint64) *raft.Log { return entry(index, term, int(index*term%3000)) }

// next returns the script one step on, and that step's call.
func (s script) next() (script, func(*storetest.Store) error) {
	s.steps++
	rng := rand.New(rand.NewPCG(s.steps, 0))
	first, count := s.first, uint64(len(s.terms))
	switch choice := rng.IntN(20); {
	case choice == 0:
		return s, func(store *storetest.Store) error { return store.Purge(context.Background()) }
	case choice == 1:
		s.vote = s.steps
		return s, func(store *storetest.Store) error { return store.SetUint64(termKey, s.vote) }
	case choice == 2 && count > 5:
		s.terms = s.terms[:count-3]
		return s, func(store *storetest.Store) error { return store.DeleteRange(first+count-3, first+count-1) }
	case count > 150:
		s.first, s.terms = first+100, s.terms[100:]
		return s, func(store *storetest.Store) error { return store.DeleteRange(first, first+99) }
	}
	added := 1 + rng.Uint64N(8)
	s.terms = slices.Concat(s.terms, slices.Repeat([]uint64{s.steps}, int(added)))
	return s, func(store *storetest.Store) error { return store.StoreLogs(s.log(count)) }
}

// log returns the entries but for the first skip.
func (s script) log(skip uint64) (entries []*raft.Log) {
	for n, term := range s.terms[skip:] {
		entries = append(entries, scriptEntry(s.first+skip+uint64(n), term))
	}
	return entries
}

func scriptAfter(steps uint64) script {
	s := script{first: 1}
	for range steps {
		s, _ = s.next()
	}
	return s
}

func TestKilledWriterLosesNothingAcknowledged(t *testing.T) {
	for name, policy := range map[string]lowtide.SyncPolicy{"always": lowtide.SyncAlways, "periodic": lowtide.SyncPeriodic, "never": lowtide.SyncNever} {
		t.Run(name, func(t *testing.T) {
			eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
				opts.Sync, opts.SyncInterval = policy, time.Millisecond
				if argument, ok := inChild(); ok {
					writeUntilKilled(t, argument, opts)
					return
				}
				path, state := tempPath(t), scriptAfter(0)
				for round := range effort(12, 4) {
					state = killWriter(t, path, state, round)
				}
				requireLog(t, openIn(t, path, opts, storetest.Env{}), state.log(0))
			})
		})
	}
}

// writeUntilKilled prints a line before Open, and one for each call that returns.
func writeUntilKilled(t *testing.T, argument string, opts lowtide.Options) {
	number, path, _ := strings.Cut(argument, " ")
	steps, err := strconv.ParseUint(number, 10, 64)
	require.NoError(t, err)
	state := scriptAfter(steps)
	fmt.Println("opening")
	store := openIn(t, path, opts, storetest.Env{})
	for {
		var call func(*storetest.Store) error
		state, call = state.next()
		require.NoError(t, call(store))
		_, err := fmt.Println("acknowledged")
		require.NoError(t, err)
	}
}

// killWriter runs a writer from state, kills it, and returns the state that it
// left. It looks without writing, so that the next writer has to recover.
func killWriter(t *testing.T, path string, state script, round int) script {
	cmd := child(t, fmt.Sprint(state.steps, " ", path))
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	rng := rand.New(rand.NewPCG(uint64(round), 1))
	killAt := state.steps + 1 + rng.Uint64N(100)
	if round%4 == 1 {
		killAt = state.steps // during recovery
	}
	var other bytes.Buffer
	killed := false
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		switch lines.Text() {
		case "acknowledged":
			state, _ = state.next()
		case "opening":
		default:
			fmt.Fprintln(&other, lines.Text())
			continue
		}
		if !killed && state.steps == killAt {
			time.Sleep(time.Duration(rng.IntN(2000)) * time.Microsecond)
			require.NoError(t, cmd.Process.Kill())
			killed = true
		}
	}
	require.Error(t, cmd.Wait())
	require.True(t, killed && !strings.Contains(other.String(), "FAIL"), "the writer failed by itself:\n%s", &other)

	store := openIn(t, path, readOnly, storetest.Env{})
	defer store.Close()
	vote, err := store.GetUint64(termKey)
	require.True(t, err == nil || errors.Is(err, lowtide.ErrKeyNotFound), err)
	log, err := readLog(store)
	require.NoError(t, err)
	if inFlight, _ := state.next(); vote == inFlight.vote && reflect.DeepEqual(log, inFlight.log(0)) {
		state = inFlight
	}
	requireLog(t, store, state.log(0))
	require.Equal(t, state.vote, vote)
	return state
}
