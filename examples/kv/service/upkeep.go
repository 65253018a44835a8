package service

import (
	"errors"
	"net/http"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// These two requests free space. Each concerns one node's own files, so a follower
// answers them itself.

func (n *node) takeSnapshot(w http.ResponseWriter, _ *http.Request) error {
	err := n.raft.Snapshot().Error()
	if errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return refuse(http.StatusConflict, "%v", err)
	}
	return noContent(w, err)
}

// releaseHold refuses a name that it does not know, since that is more likely a typing
// mistake than a hold that is gone already.
func (n *node) releaseHold(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("name")
	if !slices.ContainsFunc(n.raft.Store.Holds(), func(hold lowtide.Hold) bool { return hold.Name == name }) {
		return refuse(http.StatusNotFound, "no such hold")
	}
	if err := n.raft.Store.Release(name); err != nil {
		return err
	}
	return noContent(w, n.raft.Store.Purge(r.Context()))
}
