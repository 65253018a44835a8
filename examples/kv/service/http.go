package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

const (
	maxKeyBytes   = 1 << 10
	maxValueBytes = 1 << 20
)

// Status is the answer to GET /status: one node's own view.
type Status struct {
	ID            raft.ServerID                        `json:"id"`
	State         string                               `json:"state"`
	Leader        raft.ServerID                        `json:"leader"`
	Members       map[raft.ServerID]raft.ServerAddress `json:"members"`
	SnapshotIndex uint64                               `json:"snapshot_index"`
	Store         lowtide.Stats                        `json:"store"`
}

func (n *node) routes(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /kv", n.handle(n.list))
	mux.Handle("GET /kv/{key}", n.handle(n.get))
	mux.Handle("PUT /kv/{key}", n.handle(n.put))
	mux.Handle("DELETE /kv/{key}", n.handle(n.delete))
	mux.Handle("PUT /members/{id}", n.handle(n.addMember))
	mux.Handle("DELETE /members/{id}", n.handle(n.removeMember))
	mux.Handle("POST /snapshot", n.handle(n.takeSnapshot))
	mux.Handle("DELETE /holds/{name}", n.handle(n.releaseHold))
	mux.Handle("GET /status", n.handle(n.status))
	mux.Handle("GET /metrics", metrics)
	return mux
}

func (n *node) get(w http.ResponseWriter, r *http.Request) error {
	if err := n.catchUp(r); err != nil {
		return err
	}
	value, found := n.fsm.get(r.PathValue("key"))
	if !found {
		return refuse(http.StatusNotFound, "no such key")
	}
	return send(w, "application/octet-stream", value)
}

func (n *node) list(w http.ResponseWriter, r *http.Request) error {
	if err := n.catchUp(r); err != nil {
		return err
	}
	return sendJSON(w, n.fsm.list(r.URL.Query().Get("prefix")))
}

// catchUp makes the read that follows it linearizable, unless the request asks
// for a stale one. A barrier commits only under the true leader, and returns
// once the FSM has every earlier write. VerifyLeader saves the log entry but
// does not wait for the FSM, which lags just after an election.
func (n *node) catchUp(r *http.Request) error {
	switch r.URL.Query().Get("read") {
	case "", "linearizable":
		return n.raft.Barrier(enqueueTimeout).Error()
	case "stale":
		return nil
	}
	return refuse(http.StatusBadRequest, "read must be linearizable or stale")
}

func (n *node) put(w http.ResponseWriter, r *http.Request) error {
	key := r.PathValue("key")
	if len(key) > maxKeyBytes || !utf8.ValidString(key) {
		return refuse(http.StatusBadRequest, "a key is at most %d bytes of UTF-8", maxKeyBytes)
	}
	value, err := readBody(w, r, maxValueBytes)
	if err != nil {
		return err
	}
	return noContent(w, n.apply(command{op: opPut, key: key, value: value}))
}

func (n *node) delete(w http.ResponseWriter, r *http.Request) error {
	return noContent(w, n.apply(command{op: opDelete, key: r.PathValue("key")}))
}

func (n *node) status(w http.ResponseWriter, _ *http.Request) error {
	configuration := n.raft.GetConfiguration()
	if err := configuration.Error(); err != nil {
		return err
	}
	members := map[raft.ServerID]raft.ServerAddress{}
	for _, server := range configuration.Configuration().Servers {
		members[server.ID] = server.Address
	}
	snapshotIndex, err := strconv.ParseUint(n.raft.Stats()["last_snapshot_index"], 10, 64)
	if err != nil {
		return err
	}
	_, leader := n.raft.LeaderWithID()
	return sendJSON(w, Status{
		ID:            n.id,
		State:         n.raft.State().String(),
		Leader:        leader,
		Members:       members,
		SnapshotIndex: snapshotIndex,
		Store:         n.raft.Store.Stats(),
	})
}

// handle turns a handler's error into a status that tells the client whether
// its write can have happened: only after a 500.
func (n *node) handle(handler func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := handler(w, r)
		if err == nil {
			return
		}
		var refused refusal
		switch leader := n.leaderURL(); {
		case errors.As(err, &refused):
			http.Error(w, refused.reason, refused.status)
		case errors.Is(err, raft.ErrNotLeader) && leader != "":
			http.Redirect(w, r, strings.TrimSuffix(leader, "/")+r.URL.RequestURI(), http.StatusTemporaryRedirect)
		case errors.Is(err, raft.ErrNotLeader),
			errors.Is(err, raft.ErrEnqueueTimeout),
			errors.Is(err, raft.ErrLeadershipTransferInProgress):
			w.Header().Set("Retry-After", "1")
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

// A refusal is an error that is the request's own fault.
type refusal struct {
	status int
	reason string
}

func (r refusal) Error() string { return r.reason }

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Sprintf(format, args...)}
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is over %d bytes", limit)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "read the body: %v", err)
	}
	return body, nil
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func sendJSON[T Status | map[string][]byte](w http.ResponseWriter, answer T) error {
	body, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return send(w, "application/json", append(body, '\n'))
}

func send(w http.ResponseWriter, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff") // a stored value is never a web page
	_, _ = w.Write(body)                                // it fails only if the client is gone
	return nil
}
