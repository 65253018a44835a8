package demo

import (
	"context"
	"fmt"
	"io"
	"time"
)

const rowFormat = "%6s  %-6s  %9v  %11v  %9v  %11s  %11s\n"

// progress prints a table of the load and of the leader's store.
type progress struct {
	cluster *Cluster
	load    *load
	out     io.Writer

	start, lastRow time.Time
	lastCount      int
}

func newProgress(c *Cluster, l *load, out io.Writer) *progress {
	fmt.Fprintf(out, rowFormat, "time", "leader", "commits/s", "snapshot at", "mark", "log written", "log on disk")
	now := time.Now()
	return &progress{cluster: c, load: l, out: out, start: now, lastRow: now}
}

// show prints a row a second. It goes on past the given number until a write
// is acknowledged, so that no stage of the demo passes with nothing to check.
func (p *progress) show(ctx context.Context, rows int) error {
	before := p.load.count()
	for ; rows > 0 || p.load.count() == before; rows-- {
		select {
		case <-ctx.Done():
			return fmt.Errorf("the cluster is too slow or takes no writes: %w", ctx.Err())
		case <-time.After(time.Second):
		}
		if err := p.row(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *progress) row(ctx context.Context) error {
	leader, err := p.cluster.Leader(ctx)
	if err != nil {
		return err
	}
	status, err := leader.Status(ctx)
	if err != nil {
		return err
	}
	now, count := time.Now(), p.load.count()
	rate := float64(count-p.lastCount) / now.Sub(p.lastRow).Seconds()
	p.lastRow, p.lastCount = now, count
	fmt.Fprintf(p.out, rowFormat, now.Sub(p.start).Round(time.Second), leader.ID, int(rate), status.SnapshotIndex,
		status.Store.EffectiveMark, mebibytes(float64(status.Store.WrittenBytes)), mebibytes(float64(status.Store.DiskBytes)))
	return nil
}

func mebibytes(bytes float64) string { return fmt.Sprintf("%.1f MiB", bytes/(1<<20)) }
