package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/examples/kv/demo"
	"github.com/lowtide/lowtide/examples/kv/service"
)

func TestLinearizableUnderKillsAndPartitions(t *testing.T) {
	w := newNetwork(t, "--snapshot-threshold=64", "--snapshot-interval=50ms", "--trailing-logs=64")
	before := w.fill(10)
	h := &history{}
	stop := h.startClients(w.cluster, 6)
	defer stop()

	// Each fault lasts until the clients have got this much done in spite of it.
	work := func() {
		goal := h.answered.Load() + 200
		require.NoError(t, demo.Retry(w.ctx, func() error {
			if h.answered.Load() < goal {
				return errors.New("the clients are stuck")
			}
			return nil
		}))
	}
	partition := func(n *demo.Node) {
		w.isolate(n)
		w.await(n, func(s service.Status) bool { return s.Leader == "" })
		work()
		w.heal()
		work()
	}
	crash := func(nodes ...*demo.Node) {
		for _, n := range nodes {
			w.kill(n)
		}
		if len(w.Nodes()) > 0 {
			work()
		}
		for _, n := range nodes {
			w.boot(n.ID)
		}
		work()
	}
	work()
	partition(w.leader())
	crash(w.leader())
	partition(w.follower())
	crash(w.Nodes()...)
	partition(w.leader())
	crash(w.follower())
	stop()

	require.Equal(t, porcupine.Ok, h.check(), "of %d operations", len(h.operations))
	t.Logf("%d operations, %d of them writes with an unknown outcome", len(h.operations), int64(len(h.operations))-h.answered.Load())
	require.NoError(t, w.Verify(w.ctx, before), "every member has the oldest writes, however it caught up")
}

func TestCheckerCatchesStaleReads(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	h := &history{}
	behind := w.follower()
	w.isolate(behind)
	require.NoError(t, demo.Retry(w.ctx, func() error {
		others := slices.DeleteFunc(w.Nodes(), func(n *demo.Node) bool { return n == behind })
		return h.put(w.ctx, others[0], "a")
	}))
	require.Equal(t, porcupine.Ok, h.check())

	require.NoError(t, h.get(w.ctx, behind, "a", "stale"))
	require.Equal(t, porcupine.Illegal, h.check())
}

var keys = []string{"a", "b", "c"}

// An access is a write of value, or a read that returned it. No two writes have
// the same value, and the empty one stands for a missing key.
type access struct {
	write      bool
	key, value string
}

// registers is the model: each key holds what was last written to it.
var registers = porcupine.Model{
	Partition: func(operations []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range operations {
			key := op.Input.(access).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(access)
		return a.write || a.value == state, a.value
	},
}

// history records what clients saw.
type history struct {
	clock    atomic.Int64 // orders calls and returns
	answered atomic.Int64

	mu         sync.Mutex
	operations []porcupine.Operation
}

// never is the return time of a write that may still take effect.
const never = math.MaxInt64

// startClients sends random requests to random nodes, isolated ones included.
func (h *history) startClients(c *cluster, clients int) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for client := range clients {
		random := rand.New(rand.NewPCG(1, uint64(client)))
		running.Go(func() {
			for !stopped.Load() {
				time.Sleep(2 * time.Millisecond)
				nodes := c.Nodes()
				if len(nodes) == 0 {
					continue
				}
				n, key := nodes[random.IntN(len(nodes))], keys[random.IntN(len(keys))]
				ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
				if random.IntN(2) == 0 {
					_ = h.put(ctx, n, key)
				} else {
					_ = h.get(ctx, n, key, "linearizable")
				}
				cancel()
			}
		})
	}
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

func (h *history) put(ctx context.Context, n *demo.Node, key string) error {
	call := h.clock.Add(1)
	a := access{write: true, key: key, value: fmt.Sprint(call)}
	_, err := n.Do(ctx, http.MethodPut, "/kv/"+key, a.value)
	switch statusCode(err) {
	case http.StatusOK:
		h.record(a, call, h.clock.Add(1))
	case http.StatusServiceUnavailable: // promises no effect, so reading the value is illegal
	default:
		h.record(a, call, never)
	}
	return err
}

func (h *history) get(ctx context.Context, n *demo.Node, key, mode string) error {
	call := h.clock.Add(1)
	value, err := n.Do(ctx, http.MethodGet, "/kv/"+key+"?read="+mode, "")
	if err != nil && statusCode(err) != http.StatusNotFound {
		return err
	}
	h.record(access{key: key, value: value}, call, h.clock.Add(1))
	return nil
}

func (h *history) record(a access, call, ret int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, porcupine.Operation{Input: a, Call: call, Return: ret})
	if ret != never {
		h.answered.Add(1)
	}
}

// check leaves out the unanswered writes that nobody read. They can always go
// last, and each would double the search.
func (h *history) check() porcupine.CheckResult {
	read := map[string]bool{}
	for _, op := range h.operations {
		if a := op.Input.(access); !a.write {
			read[a.value] = true
		}
	}
	operations := slices.DeleteFunc(slices.Clone(h.operations), func(op porcupine.Operation) bool {
		return op.Return == never && !read[op.Input.(access).value]
	})
	return porcupine.CheckOperationsTimeout(registers, operations, time.Minute)
}
