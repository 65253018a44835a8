// Package demo loads a cluster of real processes, kills its leader and checks
// that no acknowledged write is lost. The service needs nothing from here.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const timeLimit = 28 * time.Second

// nodeFlags scale raft and the store down, so that seconds show what takes
// hours with the defaults.
var nodeFlags = []string{
	"--election-timeout=500ms",
	"--snapshot-interval=200ms",
	"--snapshot-threshold=2048",
	"--trailing-logs=2048",
	"--segment-size=256KiB",
}

// Command returns the "demo" command.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Load three nodes, kill the leader, and check that no write is lost",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeLimit)
			defer cancel()
			c, err := NewCluster(nodeFlags...)
			if err != nil {
				return err
			}
			err = run(ctx, c, cmd.OutOrStdout())
			if cmd.Context().Err() != nil {
				err = errors.New("interrupted")
			}
			return errors.Join(err, c.Close())
		},
	}
}

func run(ctx context.Context, c *Cluster, out io.Writer) error {
	fmt.Fprintf(out, "Starting three nodes in %s\n", c.dir)
	entry := "--bootstrap"
	for _, id := range []string{"n1", "n2", "n3"} {
		n, err := c.Start(ctx, id, entry)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  %s  pid %d  %s\n", id, n.PID(), n.URL)
		entry = "--join=" + n.URL
	}

	fmt.Fprintf(out, "\n%d clients write. After each snapshot the mark moves up and the log's space is reused.\n\n", writers)
	l := startLoad(ctx, c)
	defer l.stop()
	p := newProgress(c, l, out)
	if err := p.show(ctx, 5); err != nil {
		return err
	}

	victim, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	c.Kill(victim)
	fmt.Fprintf(out, "  -- killed the leader, %s, with SIGKILL\n", victim.ID)
	if err := p.show(ctx, 3); err != nil {
		return err
	}

	_, err = c.Start(ctx, victim.ID, "--raft="+victim.RaftAddr, "--http="+strings.TrimPrefix(victim.URL, "http://"))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  -- restarted %s on the files that it left\n", victim.ID)
	if err := p.show(ctx, 4); err != nil {
		return err
	}

	acked := l.stop()
	fmt.Fprintf(out, "\nReading %d acknowledged writes back from each node's own copy\n", len(acked))
	if err := c.Verify(ctx, acked); err != nil {
		return err
	}
	fmt.Fprintf(out, "PASS: all %d nodes have every one\n", len(c.Nodes()))
	return nil
}
