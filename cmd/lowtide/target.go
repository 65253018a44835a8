package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

// targetFlags are what restore and recover share: the new cluster, and where to go back to.
type targetFlags struct {
	offline.Target
	peers  string
	accept bool
}

func (f *targetFlags) add(cmd *cobra.Command, acceptUsage string) {
	flags := cmd.Flags()
	requireFlag(cmd, &f.peers, "peers", "",
		"a peers.json `FILE` whose only voter is this node, such as "+`[{"id": "n1", "address": "10.0.0.1:7000"}]`)
	flags.Var(countFlag(&f.ToIndex), "to-index", "keep the log up to index `N`, and drop the rest")
	flags.Var(timeFlag(&f.ToTime), "to-time", "drop what was stored after `T`: a time, "+
		"in UTC unless it has a zone, or an age")
	flags.BoolVar(&f.accept, "accept-data-loss", false, acceptUsage)
	cmd.MarkFlagsMutuallyExclusive("to-index", "to-time")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("to-index") && f.ToIndex == 0 || flags.Changed("to-time") && f.ToTime.IsZero() {
			return errors.New("that point is before the first entry, so nothing would be kept")
		}
		return nil
	}
}

func (f *targetFlags) readPeers() (err error) {
	f.Members, err = readPeersFile(f.peers, oneVoter)
	return err
}

// printNewCluster says what follows a restore or a recovery.
func (a *app) printNewCluster(target offline.Target) {
	voter := target.Voter()
	a.printf("Start this node with the ID %s at %s, and it elects itself.\n", name(voter.ID), name(voter.Address))
	a.printf("Then start each of the others on an empty data directory, and add it (AddVoter).\n" +
		"No other node may start on files of the old cluster.\n")
}
