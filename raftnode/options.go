package raftnode

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

// Options configures a Node. The zero value is right for production.
type Options struct {
	// Keys encrypts the log and the snapshots alike.
	Keys lowtide.KeyWrapper
	// Store configures the log. Start fills in Keys and Retention.Snapshots, and
	// Logger if that is nil. OnFailure is called once raft has been told to shut down.
	Store lowtide.Options
	// Snapshots configures the snapshots. Start fills in Keys, and Logger if that is nil.
	Snapshots snapstore.Options
	// Transport configures the store's wrapper around the transport.
	Transport lowtide.TransportOptions
	// LeaveBuckets is migrate.Options.LeaveBuckets. Without it, a bolt file that also has
	// buckets of the program's own is refused.
	LeaveBuckets bool
}

// check returns what is wrong with the arguments of Start.
func check(dir string, config *raft.Config, fsm raft.FSM, transport raft.Transport, opts Options) error {
	switch {
	case dir == "":
		return errors.New(`dir is empty: name the node's directory, or "." for the working one`)
	case config == nil:
		return errors.New("config is nil: start from raft.DefaultConfig, and set LocalID")
	case fsm == nil:
		return errors.New("fsm is nil: raft needs a state machine")
	case transport == nil:
		return errors.New("transport is nil: make one with raft.NewTCPTransport")
	case opts.Store.ReadOnly:
		return errors.New("a node writes, so Options.Store.ReadOnly cannot be set: to read a log, use lowtide.Open")
	case opts.Store.Retention.Snapshots != nil:
		return errors.New("a node has snapshots of its own: leave Options.Store.Retention.Snapshots nil")
	case conflicts(opts.Store.Keys, opts.Keys):
		return errors.New("the log and the snapshots share their keys: set Options.Keys, not Options.Store.Keys")
	case conflicts(opts.Snapshots.Keys, opts.Keys):
		return errors.New("the log and the snapshots share their keys: set Options.Keys, not Options.Snapshots.Keys")
	case config.ProtocolVersion < 3 && string(config.LocalID) != string(transport.LocalAddr()):
		return fmt.Errorf("raft's config: with ProtocolVersion %d, LocalID must be the transport's address, %s",
			config.ProtocolVersion, transport.LocalAddr())
	}
	if err := raft.ValidateConfig(config); err != nil {
		return fmt.Errorf("raft's config: %w", err)
	}
	return nil
}

// conflicts reports whether a part has keys that are not known to be the node's.
func conflicts(part, node lowtide.KeyWrapper) bool {
	return part != nil && (!reflect.ValueOf(part).Comparable() || part != node)
}

// filled hands the keys and raft's logger to the parts.
func (o Options) filled(logger hclog.Logger) Options {
	o.Store.Keys, o.Snapshots.Keys = o.Keys, o.Keys
	o.Store.Logger = cmp.Or(o.Store.Logger, logger.Named("lowtide"))
	o.Snapshots.Logger = cmp.Or(o.Snapshots.Logger, logger.Named("snapshots"))
	return o
}

// withLogger returns a copy of config that has the logger which raft would make for it.
// The parts share that one, so that they take turns at LogOutput.
func withLogger(config raft.Config) *raft.Config {
	if config.Logger == nil {
		level := hclog.LevelFromString(config.LogLevel)
		config.Logger = hclog.New(&hclog.LoggerOptions{Name: "raft", Level: level, Output: config.LogOutput})
	}
	return &config
}
