package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"
)

// A contender is one side of a comparison.
type contender struct {
	name    string
	prepare func() error        // runs before each turn, unbilled; may be nil
	turn    func(*sample) error // does the work, and counts its calls
	review  func() error        // looks at the settled store after each turn; may be nil
}

// A sample is what a contender's turns add up to.
type sample struct {
	calls     int
	billed    time.Duration
	window    time.Duration // in which the calls were made, if the turn keeps track of that
	latencies []time.Duration
	mallocs   uint64
	written   float64 // bytes that the device took, or NaN
}

// time makes one call and records its latency.
func (s *sample) time(call func() error) error {
	start := time.Now()
	err := call()
	s.add(time.Since(start))
	return err
}

// add records a call that took so long.
func (s *sample) add(latency time.Duration) {
	s.latencies = append(s.latencies, latency)
	s.calls++
}

// pace is the window's time per call, in microseconds.
func (s *sample) pace() float64 { return micros(s.window) / float64(s.calls) }

// mean is the billed time per call, in microseconds.
func (s *sample) mean() float64 { return micros(s.billed) / float64(s.calls) }

func (s *sample) median() float64 { return s.quantile(0.5) }
func (s *sample) p99() float64    { return s.quantile(0.99) }

// allocs is the allocations per call, background work included.
func (s *sample) allocs() float64 { return float64(s.mallocs) / float64(s.calls) }

// quantile is the latency of nearest rank, in microseconds.
func (s *sample) quantile(q float64) float64 {
	if len(s.latencies) == 0 {
		return math.NaN()
	}
	slices.Sort(s.latencies)
	return micros(s.latencies[int(math.Ceil(q*float64(len(s.latencies))))-1])
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// samples holds a sample for each contender's name.
type samples map[string]*sample

func (ss samples) of(name string) *sample {
	if ss[name] == nil {
		ss[name] = new(sample)
	}
	return ss[name]
}

// under picks the samples named "contender/variant", by contender.
func (ss samples) under(variant string) samples {
	picked := samples{}
	for name, s := range ss {
		if name, ok := strings.CutSuffix(name, "/"+variant); ok {
			picked[name] = s
		}
	}
	return picked
}

// figures applies one statistic to every sample.
func (ss samples) figures(statistic func(*sample) float64) figures {
	f := figures{}
	for name, s := range ss {
		f[name] = statistic(s)
	}
	return f
}

// order is the order of n contenders in a round. It rotates, and every other
// lap runs backwards, so that none is always first or always behind one rival.
func order(n, round int) []int {
	places := make([]int, n)
	for i := range places {
		places[i] = (i + round) % n
	}
	if n > 2 && round/n%2 == 1 {
		slices.Reverse(places)
	}
	return places
}

// interleave gives each contender one turn in each round, so that a disk or a
// machine that changes speed does so for all of them.
func (e *env) interleave(rounds int, contenders []contender) (samples, error) {
	ss := samples{}
	e.settle()
	for round := range rounds {
		for _, i := range order(len(contenders), round) {
			if err := e.measure(contenders[i], ss.of(contenders[i].name)); err != nil {
				return nil, err
			}
		}
	}
	return ss, nil
}

// warmAndInterleave is interleave after a quarter as many rounds that do not count.
func (e *env) warmAndInterleave(rounds int, contenders []contender) (samples, error) {
	if _, err := e.interleave((rounds+3)/4, contenders); err != nil {
		return nil, err
	}
	return e.interleave(rounds, contenders)
}

// measure runs one turn on a settled process, and leaves it settled. The turn
// is billed for its own time, for the background work that it leaves behind and
// for collecting its garbage: none of that falls on the next, or goes unseen.
func (e *env) measure(c contender, s *sample) (err error) {
	if err := e.ctx.Err(); err != nil {
		return err
	}
	if c.prepare != nil {
		if err := c.prepare(); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		e.settle()
	}
	written, mallocs := deviceWrites(e.dir), memStats().Mallocs
	pprof.Do(e.ctx, pprof.Labels("contender", c.name), func(context.Context) {
		s.billed += timed(func() { err = c.turn(s) })
	})
	if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	s.mallocs += memStats().Mallocs - mallocs
	s.billed += e.settle()
	s.written += deviceWrites(e.dir) - written
	if c.review != nil {
		return c.review()
	}
	return nil
}

// settle finishes what the process has left undone, and returns what that cost.
func (e *env) settle() time.Duration {
	cost := e.drain()
	// The second collection finds no garbage, so it shows the fixed cost.
	garbage := timed(runtime.GC)
	cost += max(0, garbage-timed(runtime.GC))
	if e.syncFS {
		// Unbilled, because it also writes what other processes have dirtied.
		syncFS(e.dir)
	}
	return cost
}

// drain waits until no other goroutine has worked for e.quiet, and returns for
// how long one did.
func (e *env) drain() (busy time.Duration) {
	const limit = 10 * time.Second
	dirtied, polled := dirtiedBytes(), time.Now()
	for active := polled; polled.Sub(active) < e.quiet && busy < limit && e.ctx.Err() == nil; {
		time.Sleep(500 * time.Microsecond)
		before, now := dirtied, time.Now()
		dirtied = dirtiedBytes()
		if dirtied != before || othersWorking() {
			busy += now.Sub(polled)
			active = now
		}
		polled = now
	}
	return busy
}

var (
	stackDump [1 << 20]byte
	// working matches a goroutine that is not waiting, and its stack.
	working = regexp.MustCompile(`goroutine \d+ .*\[(?:runnable|syscall).*\n((?:.+\n)*)`)
	// parked matches those that wait inside a system call for the whole run.
	parked = regexp.MustCompile(`(?m)^(os/signal\.signal_recv|runtime/pprof\.readProfile|net/rpc\.)`)
)

// othersWorking reports whether another goroutine is computing or in a system
// call. That works alike for every store, and needs no hook in any.
func othersWorking() bool {
	dump := stackDump[:runtime.Stack(stackDump[:], true)]
	return slices.ContainsFunc(working.FindAllSubmatch(dump, -1), func(m [][]byte) bool { return !parked.Match(m[1]) })
}

// repeat makes the call at least once, and again until d has passed.
func (e *env) repeat(d time.Duration, call func() error) error {
	for start := time.Now(); ; {
		if err := call(); err != nil {
			return err
		}
		if err := e.ctx.Err(); err != nil || time.Since(start) >= d {
			return err
		}
	}
}

// timing returns a turn that makes the call over and over, and times each.
func (e *env) timing(call func() error) func(*sample) error {
	return func(s *sample) error {
		return e.repeat(e.turn, func() error { return s.time(call) })
	}
}

// counting returns a turn that makes the call n times.
func (e *env) counting(n int, call func() error) func(*sample) error {
	return func(s *sample) (err error) {
		for i := 0; i < n && err == nil; i++ {
			s.calls++
			err = cmp.Or(e.ctx.Err(), call())
		}
		return err
	}
}

// parallel runs a turn on each of n goroutines. Every goroutine gets its call
// from newCall, and one such call counts as weight calls.
func (e *env) parallel(s *sample, n, weight int, newCall func() func() error) error {
	var wg sync.WaitGroup
	calls, errs := make([]int, n), make([]error, n)
	for i := range n {
		call := newCall()
		wg.Go(func() {
			errs[i] = e.repeat(e.turn, func() error {
				calls[i] += weight
				return call()
			})
		})
	}
	wg.Wait()
	for _, c := range calls {
		s.calls += c
	}
	return errors.Join(errs...)
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func memStats() *runtime.MemStats {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return &m
}

// liveHeap is the size of the heap once the process has settled.
func (e *env) liveHeap() float64 {
	e.settle()
	return float64(memStats().HeapAlloc)
}
