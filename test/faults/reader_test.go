package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

const (
	churnSize = 3000
	churnKept = 30
)

// churn appends about a segment, compacts all but churnKept entries and cleans.
// Every other round's batches have gaps, which make recovery search an index.
func churn(store *storetest.Store, round int) error {
	last, err := store.LastIndex()
	step := uint64(1 + round%2)
	for range 8 {
		batch := []*raft.Log{entry(last+1, 1, churnSize), entry(last+1+step, 1, churnSize), entry(last+2+step, 1, churnSize)}
		err, last = errors.Join(err, store.StoreLogs(batch)), last+2+step
	}
	err = errors.Join(err, store.SetUint64(termKey, last), store.DeleteRange(0, max(last, churnKept)-churnKept))
	if round%3 == 2 {
		return errors.Join(err, store.Purge(context.Background()))
	}
	return errors.Join(err, store.Tick())
}

// readChurn reads the log of a store that churn has written to, and may still be.
func readChurn(store *storetest.Store) error {
	stats := store.Stats()
	if stats.Entries == 0 {
		return errors.New("the log is empty")
	}
	for index := stats.FirstIndex; index <= stats.LastIndex; index++ {
		got := new(raft.Log)
		switch err := store.GetLog(index, got); {
		case errors.Is(err, raft.ErrLogNotFound):
			if index == stats.LastIndex && index >= store.Stats().FirstIndex {
				return fmt.Errorf("entry %d is not deleted and not found", index)
			}
		case err != nil:
			return err
		case !reflect.DeepEqual(got, entry(index, 1, churnSize)):
			return fmt.Errorf("entry %d is wrong", index)
		}
	}
	return nil
}

func requireNoAlarm(t *testing.T, store *storetest.Store) {
	t.Helper()
	require.NoError(t, store.Verify(t.Context()))
	require.NoError(t, readChurn(store))
	require.Zero(t, store.Stats().CorruptReads)
}

func TestReadsBesideRecyclingFindTheEntryOrNothing(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		opts.MaxMappedBytes = 2 * segmentSize
		store := openIn(t, tempPath(t), opts, storetest.Env{FS: unflushed{}})
		require.NoError(t, churn(store, 0))
		var done atomic.Bool
		var readers sync.WaitGroup
		defer readers.Wait()
		defer done.Store(true)
		for range 2 {
			readers.Go(func() {
				for !done.Load() && !t.Failed() {
					if err := readChurn(store); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for round := range effort(60, 12) {
			require.NoError(t, churn(store, round))
		}
		require.Positive(t, store.Stats().FreedBytes)
	})
}

// The writer does a round for each line that the reader sends, so that neither
// gets far ahead on a busy machine.
func TestReadOnlyProcessBesideAWriterSeesNoWrongDataAndNoDamage(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		if path, ok := inChild(); ok {
			store := openIn(t, path, opts, storetest.Env{})
			for lines, round := bufio.NewScanner(os.Stdin), 0; lines.Scan(); round++ {
				require.NoError(t, churn(store, round))
				fmt.Println("churned")
			}
			return
		}

		path := tempPath(t)
		cmd := child(t, path)
		cmd.Stderr = os.Stderr
		stdin, inErr := cmd.StdinPipe()
		stdout, outErr := cmd.StdoutPipe()
		require.NoError(t, errors.Join(inErr, outErr, cmd.Start()))
		var output bytes.Buffer
		churned := make(chan struct{})
		go func() {
			defer close(churned)
			for lines := bufio.NewScanner(io.TeeReader(stdout, &output)); lines.Scan(); {
				if lines.Text() == "churned" {
					churned <- struct{}{}
				}
			}
		}()
		defer func() {
			_ = stdin.Close() // Wait reports what matters
			for range churned {
				continue
			}
			adoptVerdict(t, output.Bytes(), cmd.Wait())
		}()
		// during calls read again and again until the writer has done a round.
		during := func(read func()) {
			_, err := io.WriteString(stdin, "\n")
			require.NoError(t, err)
			for {
				read()
				select {
				case <-churned:
					return
				default:
				}
			}
		}

		_, err := io.WriteString(stdin, "\n")
		require.NoError(t, err)
		<-churned
		lasting := openIn(t, path, readOnly, storetest.Env{})
		began := lasting.Stats().LastIndex
		for range effort(80, 12) {
			during(func() {
				fresh, err := storetest.Open(path, readOnly, storetest.Env{})
				require.NoError(t, err)
				defer fresh.Close()
				requireNoAlarm(t, fresh)
				requireNoAlarm(t, lasting)
			})
		}
		require.Greater(t, lasting.Stats().FirstIndex, began, "it follows the writer")
	})
}

// interrupt runs burst before the nth operation that matches, and reports whether
// there was one.
func interrupt(disk *simdisk.Disk, n int, match func(simdisk.Op) bool, burst, run func()) bool {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if match(op) {
			if n--; n == -1 {
				disk.SetHook(nil)
				burst()
			}
		}
		return simdisk.Fault{}
	})
	defer disk.SetHook(nil)
	run()
	return n < 0
}

func TestWriterMayOvertakeAReadOnlyStoreAtAnyStep(t *testing.T) {
	base := simdisk.New()
	writer := open(t, base, small)
	for round := range 5 {
		require.NoError(t, churn(writer, round))
	}
	require.NoError(t, writer.Close())

	for _, rounds := range [][2]int{{0, 1}, {0, 3}, {1, 1}, {2, 2}} {
		before, during := rounds[0], rounds[1]
		for n, more := 0, true; more; n += effort(1, 5) {
			disk := base.Crash()
			writer, round := open(t, disk, small), 0
			burst := func(rounds int) {
				for range rounds {
					require.NoError(t, churn(writer, round))
					writer.Chores()
					round++
				}
			}
			burst(before)
			more = interrupt(disk, n, func(simdisk.Op) bool { return true }, func() { burst(during) }, func() {
				requireNoAlarm(t, open(t, disk, readOnly))
			})
		}
	}
}

// overtakeVerify starts burst when Verify first reads a file, and gives it a
// moment before the read goes on. Neither may fail.
func overtakeVerify(t *testing.T, disk *simdisk.Disk, store *storetest.Store, file string, burst func() error) {
	var bursting sync.WaitGroup
	reads := func(op simdisk.Op) bool { return op.Kind == simdisk.Read && op.Name == file }
	require.True(t, interrupt(disk, 0, reads, func() {
		bursting.Go(func() { assert.NoError(t, burst()) })
		time.Sleep(50 * time.Millisecond)
	}, func() {
		assert.NoError(t, store.Verify(t.Context()))
		bursting.Wait()
	}))
}

// A reserve is the one file that is used again without being freed first.
func TestVerifyIsNotAlarmedWhenAReserveIsUsedAgain(t *testing.T) {
	disk := simdisk.New()
	store := open(t, disk, lowtide.Options{Retention: lowtide.Retention{Erase: true}})
	moveToReserve := func() error {
		return errors.Join(store.StoreLog(entry(1, 1, 10)), store.DeleteRange(1, 1), store.Purge(t.Context()))
	}
	require.NoError(t, moveToReserve())
	file, _ := tail(store)
	require.Contains(t, file, "reserve")
	overtakeVerify(t, disk, store, file, moveToReserve)
}

func TestSegmentIsNotRemovedWhileVerifyHasItOpen(t *testing.T) {
	disk := simdisk.New()
	disk.SetStrict(true)
	store := open(t, disk, small)
	storeInBatches(t, store, 1, span(1, 3, 1, segmentSize/2))
	file := fileOf(store.Segments()[0])
	overtakeVerify(t, disk, store, file, func() error { return errors.Join(store.DeleteRange(1, 2), store.Purge(t.Context())) })
	require.NotContains(t, disk.Files(simPath), file)
}
