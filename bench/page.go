package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
)

// The page, docs/performance.md, is prose with regions that a run fills in:
//
//	<!-- bench: read -->
//	...
//	<!-- end -->
const (
	regionMark = "<!-- bench: "
	regionEnd  = "<!-- end -->"

	machineRegion = "machine"
)

// region names the part of the page for a workload. A flag that changes what the
// workload measures is part of the name, so that each such run has its own place.
func (cfg config) region(w workload) string {
	name := w.name
	if cfg.fullGrow && w.name == growName {
		name += " -grow-8gib"
	}
	if cfg.flushDelay > 0 {
		name += " -flush-delay " + cfg.flushDelay.String()
	}
	return name
}

// replaceRegion returns the page with body in the named region.
func replaceRegion(page, name, body string) (string, error) {
	start := regionMark + name + " -->"
	if n := strings.Count(page, start); n != 1 {
		return "", fmt.Errorf("the page needs one line %q, and has %d", start, n)
	}
	before, rest, _ := strings.Cut(page, start)
	old, after, closed := strings.Cut(rest, regionEnd)
	if !closed || strings.Contains(old, regionMark) {
		return "", fmt.Errorf("%q has no %q of its own", start, regionEnd)
	}
	return before + start + "\n\n" + body + regionEnd + after, nil
}

// checkPage fails if the page has no place for a part of the run, which is better
// known before the run than after it.
func (cfg config) checkPage() error {
	page, err := os.ReadFile(cfg.docs)
	if err != nil {
		return err
	}
	names := []string{machineRegion}
	for _, w := range cfg.workloads {
		names = append(names, cfg.region(w))
	}
	for _, name := range names {
		if _, err := replaceRegion(string(page), name, ""); err != nil {
			return err
		}
	}
	return nil
}

// updatePage puts a workload's tables on the page, and the machine that they came
// from. A workload that measured nothing leaves the page as it is.
func (cfg config) updatePage(w workload, host machine, tables []*table) error {
	var body strings.Builder
	for _, t := range tables {
		t.printCompact(&body)
	}
	if body.Len() == 0 {
		return nil
	}
	if cfg.scale != fullScale {
		body.WriteString("These are rough figures, from a quick run on small logs.\n\n")
	}
	old, err := os.ReadFile(cfg.docs)
	if err != nil {
		return err
	}
	page, err := replaceRegion(string(old), cfg.region(w), body.String())
	if err != nil {
		return err
	}
	page, err = replaceRegion(page, machineRegion, fmt.Sprintf("- Hardware: %s.\n- Software: %s.\n\n", host.hardware(), host.software()))
	if err != nil {
		return err
	}
	// The prose is not ours to lose to a failed write.
	next := cfg.docs + ".new"
	if err := os.WriteFile(next, []byte(page), 0o644); err != nil {
		return err
	}
	return os.Rename(next, cfg.docs)
}

// A comparison is a column of speed-ups on the page.
type comparison struct {
	rival   string
	speedUp func(figures) float64
}

// comparisons returns those of the table's comparisons for which one of the rows has a figure.
func (t *table) comparisons(rows []*row) []comparison {
	var all []comparison
	for _, rival := range t.rivals {
		all = append(all, comparison{rival, func(f figures) float64 { return f.over(rival) }})
	}
	if all == nil {
		best := comparison{"the best peer", figures.overBestPeer}
		peers := slices.DeleteFunc(t.filledColumns(rows), func(name string) bool { return !slices.Contains(peerNames, name) })
		if len(peers) == 1 {
			best.rival = peers[0]
		}
		all = append(all, best)
	}
	return slices.DeleteFunc(all, func(c comparison) bool {
		return !slices.ContainsFunc(rows, func(r *row) bool { return r.isTime && !math.IsNaN(c.speedUp(r.figures)) })
	})
}

// printCompact prints a table for the page: no details, no targets, and few ratios,
// in bold where a peer wins.
func (t *table) printCompact(w io.Writer) {
	rows := slices.DeleteFunc(slices.Clone(t.rows), func(r *row) bool { return r.isDetail })
	columns := t.filledColumns(rows)
	if len(columns) == 0 {
		return
	}
	head, comparisons := slices.Clone(columns), t.comparisons(rows)
	for _, c := range comparisons {
		head = append(head, "vs "+c.rival)
	}
	fmt.Fprintf(w, "**%s.** %s\n\n", t.title, t.note)
	printHead(w, head)
	for _, r := range rows {
		cells := r.cells(columns)
		for _, c := range comparisons {
			ratio := c.speedUp(r.figures)
			switch {
			case !r.isTime:
				cells = append(cells, "")
			case ratio < 1:
				cells = append(cells, "**"+number(ratio, "×")+"**")
			default:
				cells = append(cells, number(ratio, "×"))
			}
		}
		printCells(w, cells...)
	}
	fmt.Fprintln(w)
}
