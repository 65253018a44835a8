package vfs

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// gated returns a task each of whose runs ends on a value from finish. Since a
// bubble waits for its goroutines, each test also shows that none is left.
func gated() (task *Task, started *atomic.Int32, finish chan struct{}) {
	started, finish = new(atomic.Int32), make(chan struct{})
	task = NewTask(func() { started.Add(1); <-finish })
	task.Start()
	return task, started, finish
}

func TestKicksDuringARunShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task, started, finish := gated()
		for range 3 {
			task.Kick()
			synctest.Wait()
			require.EqualValues(t, 1, started.Load())
		}
		close(finish)
		synctest.Wait()
		require.EqualValues(t, 2, started.Load())

		task.Kick()
		synctest.Wait()
		require.EqualValues(t, 3, started.Load(), "an idle task starts again")
	})
}

func TestStopWaitsForTheRunAndPreventsAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task, started, finish := gated()
		task.Kick()
		synctest.Wait()
		task.Kick()

		var stopped atomic.Bool
		go func() { task.Stop(); stopped.Store(true) }()
		synctest.Wait()
		require.False(t, stopped.Load())
		close(finish)
		synctest.Wait()
		require.True(t, stopped.Load())

		task.Kick()
		synctest.Wait()
		require.EqualValues(t, 1, started.Load())
	})
}
