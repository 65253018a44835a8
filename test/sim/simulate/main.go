// Command simulate runs the crash simulator for longer than the tests do, or
// replays one seed.
//
//	go run ./test/sim/simulate                 # a million crash states
//	go run ./test/sim/simulate -seed 7 -trace  # one seed, step by step
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/lowtide/lowtide/test/sim"
)

func main() {
	states := flag.Int("states", 1_000_000, "how many crash states to check")
	first := flag.Uint64("from", 1, "the first seed")
	seed := flag.Uint64("seed", 0, "run only this seed")
	trace := flag.Bool("trace", false, "with -seed, print every step, fork and write")
	flag.Parse()
	if flag.NArg() > 0 || *states < 1 || *trace && *seed == 0 {
		flag.Usage()
		os.Exit(2)
	}
	debug.SetGCPercent(sim.GCPercent)

	var config sim.Config
	if *trace {
		config.Trace = os.Stdout
	}
	var result sim.Result
	var err error
	start, seeds := time.Now(), uint64(1)
	if *seed != 0 {
		*first = *seed
		result, err = sim.Seed(*seed, config)
	} else {
		result, seeds, err = sim.Search(*first, *states, config)
	}
	fmt.Printf("seeds %d-%d in %v: %v\n", *first, *first+seeds-1, time.Since(start).Round(time.Second), result)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("no violation")
}
