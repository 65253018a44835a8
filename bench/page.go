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

// sharedRegions has the workloads whose rows make one table with those of others.
// A name stands for all that begin with it and a hyphen, too.
var sharedRegions = map[string][]string{
	"appends":    {"append", "new", "truncate"},
	"reads":      {"read", "cold", "scan"},
	"other":      {"compact", "stable", "keys", "open", "start"},
	"encryption": {"encrypted-append", "encrypted-read"},
	"":           {growName, "encrypted-background", "group", "modes", "quiet", "shared-cleaner", "cleaning", "verify"},
}

// region names the part of the page for a workload, or is empty if the page leaves that
// out. A slower flush is part of the name, so that each such run has its own place.
func (cfg config) region(w workload) string {
	name := w.name
	family, _, _ := strings.Cut(w.name, "-")
	for region, members := range sharedRegions {
		if slices.Contains(members, w.name) || slices.Contains(members, family) {
			name = region
		}
	}
	if name != "" && cfg.flushDelay > 0 {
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

// checkPage fails if the page has no place for a part of the run, or if the run would
// fill only a part of a table. That is better known before the run than after it.
func (cfg config) checkPage() error {
	page, err := os.ReadFile(cfg.docs)
	if err != nil {
		return err
	}
	names := []string{machineRegion}
	for _, w := range cfg.workloads {
		if region := cfg.region(w); region != "" {
			names = append(names, region)
		}
	}
	for _, w := range workloads {
		runs := slices.ContainsFunc(cfg.workloads, func(chosen workload) bool { return chosen.name == w.name })
		if !runs && slices.Contains(names, cfg.region(w)) {
			return fmt.Errorf("the table %q needs the workload %s too", cfg.region(w), w.name)
		}
	}
	for _, name := range names {
		if _, err := replaceRegion(string(page), name, ""); err != nil {
			return err
		}
	}
	return nil
}

// updatePage puts a region's tables on the page as one, and the machine that they came
// from. If they have no row for it, the page stays as it is.
func (cfg config) updatePage(region string, host machine, tables []*table) error {
	var body strings.Builder
	joinForPage(tables).printCompact(&body)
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
	page, err := replaceRegion(string(old), region, body.String())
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

// joinForPage makes one table of the rows that the page shows.
func joinForPage(tables []*table) *table {
	joined := new(table)
	for _, t := range tables {
		joined.rivals = t.rivals
		for _, column := range t.columns {
			if !slices.Contains(joined.columns, column) && !slices.Contains(t.offPage, column) {
				joined.columns = append(joined.columns, column)
			}
		}
		for _, r := range t.rows {
			if r.pageLabel != "" {
				joined.rows = append(joined.rows, r)
			}
		}
	}
	return joined
}

// A comparison is a column of speed-ups on the page.
type comparison struct {
	head    string
	speedUp func(*row) float64
}

// comparisons returns those of the table's comparisons for which one of its rows has a figure.
func (t *table) comparisons() []comparison {
	var means, tails []comparison
	add := func(rival string, speedUp func(figures) float64) {
		means = append(means, comparison{"vs " + rival, func(r *row) float64 { return speedUp(r.figures) }})
		tails = append(tails, comparison{"p99 vs " + rival, func(r *row) float64 { return speedUp(r.p99) }})
	}
	for _, rival := range t.rivals {
		add(rival, func(f figures) float64 { return f.over(rival) })
	}
	if t.rivals == nil {
		add("the best peer", figures.overBestPeer)
	}
	return slices.DeleteFunc(append(means, tails[0]), func(c comparison) bool {
		return !slices.ContainsFunc(t.rows, func(r *row) bool { return r.isTime && !math.IsNaN(c.speedUp(r)) })
	})
}

// printCompact prints a table for the page: no targets, and few ratios, in bold where a peer wins.
func (t *table) printCompact(w io.Writer) {
	columns := t.filledColumns(t.rows)
	if len(columns) == 0 {
		return
	}
	head, comparisons := slices.Clone(columns), t.comparisons()
	for _, c := range comparisons {
		head = append(head, c.head)
	}
	printHead(w, head)
	for _, r := range t.rows {
		cells := r.cells(r.pageLabel, columns)
		for _, c := range comparisons {
			ratio := c.speedUp(r)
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
