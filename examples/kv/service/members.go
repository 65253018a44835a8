package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

const (
	joinTimeout     = 30 * time.Second
	joinRetry       = 100 * time.Millisecond
	maxAddressBytes = 512
)

// enterCluster makes a node with no state the first member of a new cluster,
// or the next of a running one.
func (n *node) enterCluster(ctx context.Context, cfg config, addr raft.ServerAddress) error {
	switch {
	case cfg.bootstrap:
		return n.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: n.id, Address: addr}}}).Error()
	case cfg.join != "":
		return n.join(ctx, cfg.join, addr)
	}
	return fmt.Errorf("%s holds no state yet: start a cluster with --bootstrap, or enter one with --join", cfg.dir)
}

// join keeps asking, because the member may still be starting or electing.
func (n *node) join(ctx context.Context, member string, addr raft.ServerAddress) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	target := strings.TrimSuffix(member, "/") + "/members/" + url.PathEscape(string(n.id))
	for {
		retry, err := askToJoin(ctx, target, addr)
		if err == nil {
			return nil
		}
		if !retry || ctx.Err() != nil {
			return fmt.Errorf("join %s: %w", member, err)
		}
		n.logger.Debug("cannot join yet", "error", err)
		time.Sleep(joinRetry)
	}
}

func askToJoin(ctx context.Context, target string, addr raft.ServerAddress) (retry bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, target, strings.NewReader(string(addr)))
	if err != nil {
		return false, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return true, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNoContent {
		return false, nil
	}
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
	return resp.StatusCode >= http.StatusInternalServerError, fmt.Errorf("status %d: %q", resp.StatusCode, reason)
}

func (n *node) addMember(w http.ResponseWriter, r *http.Request) error {
	addr, err := readBody(w, r, maxAddressBytes)
	if err != nil {
		return err
	}
	if host, port, err := net.SplitHostPort(string(addr)); err != nil || host == "" || port == "" {
		return refuse(http.StatusBadRequest, "the body must be the member's raft address, as host:port")
	}
	id := raft.ServerID(r.PathValue("id"))
	return noContent(w, n.raft.AddVoter(id, raft.ServerAddress(addr), 0, enqueueTimeout).Error())
}

func (n *node) removeMember(w http.ResponseWriter, r *http.Request) error {
	return noContent(w, n.raft.RemoveServer(raft.ServerID(r.PathValue("id")), 0, enqueueTimeout).Error())
}

// announceLeadership replicates this node's URL whenever it wins an election.
// Raft knows only raft addresses, and followers need a URL to redirect to.
func (n *node) announceLeadership(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.raft.LeaderCh():
		}
		for n.raft.State() == raft.Leader {
			err := n.apply(command{op: opAnnounce, key: string(n.id), value: []byte(n.url)})
			if !errors.Is(err, raft.ErrEnqueueTimeout) {
				break // any other failure ends the term
			}
		}
	}
}

// leaderURL is empty unless another node leads and has announced itself.
func (n *node) leaderURL() string {
	_, id := n.raft.LeaderWithID()
	if leader := n.fsm.leader(); leader.ID == id && id != n.id {
		return leader.URL
	}
	return ""
}
