package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/examples/kv/service"
)

const retryPause = 20 * time.Millisecond

// client follows redirects to the leader, and keeps a connection per writer.
var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writers}}

// A StatusError is an answer other than 2xx.
type StatusError struct {
	Code int
	Body string
}

func (e StatusError) Error() string { return fmt.Sprintf("status %d: %q", e.Code, e.Body) }

// Do sends n one request and returns the answer's body.
func (n *Node) Do(ctx context.Context, method, path, body string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, n.URL+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", err
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return "", StatusError{resp.StatusCode, string(answer)}
	}
	return string(answer), nil
}

func getJSON[T any](ctx context.Context, n *Node, path string) (answer T, err error) {
	body, err := n.Do(ctx, http.MethodGet, path, "")
	if err == nil {
		err = json.Unmarshal([]byte(body), &answer)
	}
	return answer, err
}

// Status returns n's own view of the cluster and of its store.
func (n *Node) Status(ctx context.Context) (service.Status, error) {
	return getJSON[service.Status](ctx, n, "/status")
}

// Leader waits for a node that believes that it leads.
func (c *Cluster) Leader(ctx context.Context) (leader *Node, err error) {
	err = Retry(ctx, func() error {
		for _, n := range c.Nodes() {
			if status, err := n.Status(ctx); err == nil && status.State == raft.Leader.String() {
				leader = n
				return nil
			}
		}
		return errors.New("no node leads")
	})
	return leader, err
}

// Put writes through the leader until the write is acknowledged.
func (c *Cluster) Put(ctx context.Context, key, value string) error {
	return Retry(ctx, func() error {
		leader, err := c.Leader(ctx)
		if err == nil {
			_, err = leader.Do(ctx, http.MethodPut, "/kv/"+key, value)
		}
		return err
	})
}

// Retry calls try until it returns nil or ctx ends.
func Retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(retryPause):
		}
	}
}
