package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const writers = 32

// load writes each key once, so that no later write can hide a lost one.
type load struct {
	cancel   context.CancelFunc
	running  sync.WaitGroup
	attempts atomic.Int64

	mu    sync.Mutex
	acked map[string]string
}

func startLoad(ctx context.Context, c *Cluster) *load {
	ctx, cancel := context.WithCancel(ctx)
	l := &load{cancel: cancel, acked: map[string]string{}}
	for range writers {
		l.running.Go(func() {
			for ctx.Err() == nil {
				if leader, err := c.Leader(ctx); err == nil {
					l.writeUntilError(ctx, leader)
					time.Sleep(retryPause)
				}
			}
		})
	}
	return l
}

func (l *load) writeUntilError(ctx context.Context, n *Node) {
	for {
		key, value := fmt.Sprintf("key-%d", l.attempts.Add(1)), strings.Repeat(rand.Text(), 4)
		if _, err := n.Do(ctx, http.MethodPut, "/kv/"+key, value); err != nil {
			return // not acknowledged, so it may be there or not
		}
		l.mu.Lock()
		l.acked[key] = value
		l.mu.Unlock()
	}
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acked)
}

// stop returns the acknowledged writes.
func (l *load) stop() map[string]string {
	l.cancel()
	l.running.Wait()
	return l.acked
}

// Verify reads every node's own copy of the data, and returns an error that
// names each node that lacks one of the acknowledged writes.
func (c *Cluster) Verify(ctx context.Context, acked map[string]string) error {
	// A node applies in order: once it shows this key, it is done with the rest.
	last := "last-" + rand.Text()
	if err := c.Put(ctx, last, ""); err != nil {
		return err
	}
	var errs []error
	for _, n := range c.Nodes() {
		if err := n.verify(ctx, last, acked); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", n.ID, err))
		}
	}
	return errors.Join(errs...)
}

func (n *Node) verify(ctx context.Context, last string, acked map[string]string) error {
	err := Retry(ctx, func() error {
		_, err := n.Do(ctx, http.MethodGet, "/kv/"+last+"?read=stale", "")
		return err
	})
	if err != nil {
		return fmt.Errorf("did not catch up: %w", err)
	}
	stored, err := getJSON[map[string][]byte](ctx, n, "/kv?read=stale")
	if err != nil {
		return err
	}
	var lost []string
	for key, want := range acked {
		if got, found := stored[key]; !found || string(got) != want {
			lost = append(lost, key)
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("%d of %d acknowledged writes are missing or wrong, such as %q", len(lost), len(acked), lost[0])
	}
	return nil
}
