package sim

import (
	"fmt"
	"runtime"
	"sync"
)

// Search runs the seeds from first on, on every core, until they have checked
// so many crash states or one has found a violation. It returns the total and
// how many seeds it ran.
func Search(first uint64, states int, config Config) (total Result, seeds uint64, violation error) {
	var mu sync.Mutex
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for total.States < states && violation == nil {
				seed := first + seeds
				seeds++
				mu.Unlock()
				result, err := Seed(seed, config)
				mu.Lock()
				total.Add(result)
				if err != nil && violation == nil {
					violation = fmt.Errorf("seed %d: %wreplay it with: go run ./test/sim/simulate -seed %d", seed, err, seed)
				}
			}
		})
	}
	workers.Wait()
	return total, seeds, violation
}

// GCPercent suits a process that runs the simulator, which makes much garbage
// and keeps little.
const GCPercent = 800
