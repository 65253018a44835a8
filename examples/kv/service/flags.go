package service

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
)

type config struct {
	id, dir, logLevel        string
	httpAddr, advertiseURL   string
	raftAddr, advertiseRaft  string
	bootstrap                bool
	join                     string
	keyFile, previousKeyFile string

	electionTimeout   time.Duration
	snapshotInterval  time.Duration
	snapshotThreshold uint64
	trailingLogs      uint64

	store lowtide.Options
}

// Command returns the "serve" command, which runs a node until its context ends.
func Command() *cobra.Command {
	var cfg config
	cmd := &cobra.Command{
		Use:   "serve --id NAME --dir DIR [--bootstrap | --join URL]",
		Short: "Run one node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cfg.validate(); err != nil {
				return err
			}
			return run(cmd.Context(), cfg, cmd.OutOrStdout())
		},
	}
	cfg.bindFlags(cmd)
	return cmd
}

func (c *config) bindFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&c.id, "id", "", "this node's name, unique in its cluster")
	f.StringVar(&c.dir, "dir", "", "directory for the log and the snapshots")
	f.BoolVar(&c.bootstrap, "bootstrap", false, "start a new cluster; ignored once --dir holds state")
	f.StringVar(&c.join, "join", "", "enter the cluster of the member at this `URL`; ignored once --dir holds state")
	f.StringVar(&c.httpAddr, "http", "127.0.0.1:8101", "address to listen on for clients")
	f.StringVar(&c.raftAddr, "raft", "127.0.0.1:7101", "address to listen on for other members")
	f.StringVar(&c.advertiseURL, "advertise-url", "", "`URL` that clients are redirected to, if not that of --http")
	f.StringVar(&c.advertiseRaft, "advertise-raft", "", "address that other members dial, if not --raft")
	f.StringVar(&c.logLevel, "log-level", "info", "trace, debug, info, warn, error or off")
	f.StringVar(&c.keyFile, "key-file", "", "encrypt the log and the snapshots with the 32 bytes in this `file`: raw, in hex or in base64")
	f.StringVar(&c.previousKeyFile, "previous-key-file", "", "the old key's `file`, for the one start that changes the key")

	d := raft.DefaultConfig()
	c.electionTimeout, c.snapshotInterval, c.snapshotThreshold, c.trailingLogs = d.ElectionTimeout, d.SnapshotInterval, d.SnapshotThreshold, d.TrailingLogs
	f.Var(duration(&c.electionTimeout), "election-timeout", "silence from the leader that starts an election")
	f.Var(duration(&c.snapshotInterval), "snapshot-interval", "how often raft checks --snapshot-threshold")
	f.Var(count(&c.snapshotThreshold), "snapshot-threshold", "new entries that make raft take a snapshot")
	f.Var(count(&c.trailingLogs), "trailing-logs", "entries that raft always keeps")
	f.Var(size(&c.store.SegmentSize), "segment-size", "largest regular segment (default 64MiB)")
	f.Var(duration(&c.store.VerifyInterval), "verify-interval", "check the log in the background, with this long between checks")

	r := &c.store.Retention
	f.BoolVar(&r.KeepForSnapshots, "keep-for-snapshots", false, "floor: keep the log from the oldest snapshot on")
	f.Var(count(&r.MinEntries), "min-entries", "floor: keep this many entries")
	f.Var(duration(&r.MinAge), "min-age", "floor: keep entries for this long")
	f.Var(duration(&r.KeepForFollowers), "keep-for-followers", "floor: keep what a member needs until it has been silent for this long")
	f.Var(duration(&r.MaxAge), "max-age", "ceiling: let go of entries older than this")
	f.Var(size(&r.MaxBytes), "max-bytes", "ceiling: keep the store's files under this size, such as 2GiB")
	f.Var(size(&r.MinFreeDisk), "min-free-disk", "ceiling: leave this much of the disk free")
	f.BoolVar(&r.Erase, "erase", false, "remove deleted entries' bytes from the store's files at the next pass")
	f.Var(duration(&r.CheckInterval), "check-interval", "how often the floors and ceilings are checked (default 15s)")
}

// validate leaves raft's settings to raft and the store's to the store.
func (c *config) validate() error {
	switch {
	case c.id == "" || c.dir == "":
		return errors.New("--id and --dir are required")
	case c.bootstrap && c.join != "":
		return errors.New("use --bootstrap or --join, not both")
	case c.previousKeyFile != "" && c.keyFile == "":
		return errors.New("--previous-key-file needs --key-file")
	case hclog.LevelFromString(c.logLevel) == hclog.NoLevel:
		return fmt.Errorf("unknown --log-level %q", c.logLevel)
	}
	for _, raw := range []string{c.join, c.advertiseURL} {
		u, err := url.Parse(raw)
		if raw != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			return fmt.Errorf("%q is not a URL such as http://127.0.0.1:8101", raw)
		}
	}
	return raft.ValidateConfig(c.raftConfig(nil))
}

func (c *config) raftConfig(logger hclog.Logger) *raft.Config {
	rc := raft.DefaultConfig()
	rc.LocalID = raft.ServerID(c.id)
	rc.Logger = logger
	rc.HeartbeatTimeout = c.electionTimeout
	rc.ElectionTimeout = c.electionTimeout
	rc.LeaderLeaseTimeout = c.electionTimeout / 2
	rc.SnapshotInterval = c.snapshotInterval
	rc.SnapshotThreshold = c.snapshotThreshold
	rc.TrailingLogs = c.trailingLogs
	rc.BatchApplyCh = true      // concurrent writes share a batch, and so a flush
	rc.ShutdownOnRemove = false // a removed node answers 503 until it is stopped
	rc.NoLegacyTelemetry = true // a member's ID is a label, not part of a metric's name
	return rc
}
