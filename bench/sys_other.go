//go:build !linux

package main

import (
	"errors"
	"math"
	"os"
	"time"
)

// Only Linux gives the figures that need the kernel's help. Elsewhere the report
// leaves them out.

const canEvict = false

func flushData(f *os.File) error     { return f.Sync() }
func evict(string) error             { return errors.ErrUnsupported }
func syncFS(string)                  {}
func dirtiedBytes() uint64           { return 0 }
func deviceWrites(string) float64    { return math.NaN() }
func cpuSeconds() float64            { return math.NaN() }
func describeMachine(string) machine { return machine{} }

func withSlowFlushes(time.Duration, func() error) error { return errors.New("it needs Linux") }
