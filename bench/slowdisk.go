package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// delayedVariable is set in the process whose flushes are being delayed.
const delayedVariable = "LOWTIDE_BENCH_DELAYED"

// rerunWithSlowFlushes runs this program again, and adds delay to its every fsync and
// fdatasync. That is the same for every store, and needs no hook in any. The delays are
// timed in this process, where they do not compete for the other's scheduler.
func rerunWithSlowFlushes(ctx context.Context, delay time.Duration) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), delayedVariable+"=1"), os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it removes its files
	err = withSlowFlushes(delay, cmd.Run)
	if cmd.ProcessState != nil && cmd.ProcessState.ExitCode() == 1 {
		return errMissed
	}
	if err != nil {
		return fmt.Errorf("-flush-delay: %w", err)
	}
	return nil
}
