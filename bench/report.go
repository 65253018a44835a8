package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// figures holds a row's numbers by column. Most columns are contenders.
type figures map[string]float64

// get is NaN for a column that did not run, and so is all that follows from it.
func (f figures) get(column string) float64 {
	if v, ok := f[column]; ok {
		return v
	}
	return math.NaN()
}

// over is how many times as fast as another lowtide is, where figures are times.
func (f figures) over(column string) float64 { return f.get(column) / f.get(lowtideName) }

// overBestPeer is lowtide's speed-up over the fastest peer that ran, Pebble included.
func (f figures) overBestPeer() float64 {
	best := math.NaN()
	for _, peer := range peerNames {
		if ratio := f.over(peer); math.IsNaN(best) || ratio < best {
			best = ratio
		}
	}
	return best
}

// overPeers is lowtide's speed-up over the better of raft-boltdb and raft-wal,
// which is what the targets mean by "the better peer".
func (f figures) overPeers() float64 { return min(f.over(boltName), f.over(walName)) }

// scaled converts figures to another unit.
func (f figures) scaled(factor float64) figures {
	g := figures{}
	for column, v := range f {
		g[column] = v * factor
	}
	return g
}

// A table is one section of the report.
type table struct {
	title, note string
	columns     []string // those with no figure are left out
	aside       string   // a column that is no contender, so has no speed-up
	rivals      []string // the page compares with each of these, if any, and not with the best peer
	offPage     []string // columns that the page leaves out
	rows        []*row
	targets     []target
}

type row struct {
	label   string
	figures figures
	isTime  bool // speed-ups make sense
	isRate  bool // the times, in microseconds, are shown as so many a second
	// The page shows a row under this label, if it has one, and compares these p99s too.
	pageLabel string
	p99       figures
	// The chart shows a row under one of these names, if it has one.
	bars, speedUp string
}

// table starts a section. Its columns are the contenders unless others are given.
func (e *env) table(title, note string, columns ...string) *table {
	if columns == nil {
		columns = contenderNames
	}
	t := &table{title: title, note: note, columns: columns}
	e.tables = append(e.tables, t)
	return t
}

// add adds a row of plain figures. The label names the unit.
func (t *table) add(label string, f figures) *row {
	r := &row{label: label, figures: f}
	t.rows = append(t.rows, r)
	return r
}

// addTimes adds a row of times, with lowtide's speed-ups.
func (t *table) addTimes(label string, f figures) *row {
	r := t.add(label, f)
	r.isTime = true
	return r
}

// addRates adds a row of microseconds per call, which it shows as calls a second.
func (t *table) addRates(label string, f figures) *row {
	r := t.addTimes(label, f)
	r.isRate = true
	return r
}

// onPage puts a row on the page. The rest are only in the command's own output.
func (r *row) onPage(format string, args ...any) *row {
	r.pageLabel = fmt.Sprintf(format, args...)
	return r
}

// cells is a label, and the row's figures in the given columns.
func (r *row) cells(label string, columns []string) []string {
	cells := []string{label}
	for _, c := range columns {
		v := r.figures.get(c)
		if r.isRate {
			v = 1e6 / v
		}
		cells = append(cells, number(v, ""))
	}
	return cells
}

// filledColumns returns the columns in which one of the rows has a figure.
func (t *table) filledColumns(rows []*row) []string {
	return slices.DeleteFunc(slices.Clone(t.columns), func(c string) bool {
		return !slices.ContainsFunc(rows, func(r *row) bool { return !math.IsNaN(r.figures.get(c)) })
	})
}

func (t *table) print(w io.Writer) {
	columns := t.filledColumns(t.rows)
	if len(columns) == 0 {
		return
	}
	rivals := slices.DeleteFunc(slices.Clone(columns), func(c string) bool {
		return c == lowtideName || c == t.aside || !slices.ContainsFunc(t.rows, func(r *row) bool { return r.isTime && !math.IsNaN(r.figures.over(c)) })
	})

	fmt.Fprintf(w, "### %s\n\n%s\n\n", t.title, t.note)
	head := slices.Clone(columns)
	for _, c := range rivals {
		head = append(head, "vs "+c)
	}
	printHead(w, head)
	for _, r := range t.rows {
		cells := r.cells(r.label, columns)
		for _, c := range rivals {
			ratio := ""
			if r.isTime {
				ratio = number(r.figures.over(c), "×")
			}
			cells = append(cells, ratio)
		}
		printCells(w, cells...)
	}
	fmt.Fprintln(w)
	printTargets(w, t.targets)
}

func printHead(w io.Writer, columns []string) {
	printCells(w, append([]string{""}, columns...)...)
	fmt.Fprintf(w, "|---|%s\n", strings.Repeat("--:|", len(columns)))
}

func printCells(w io.Writer, cells ...string) {
	fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
}

// number shows three significant digits, or the whole part if that is more.
func number(v float64, unit string) string {
	switch {
	case math.IsNaN(v):
		return ""
	case math.Abs(v) >= 99.95 || v == math.Trunc(v):
		return count(int(math.Round(v))) + unit
	}
	decimals := min(3, 2-int(math.Floor(math.Log10(math.Abs(v)))))
	return strconv.FormatFloat(v, 'f', decimals, 64) + unit
}

// count shows a whole number with commas.
func count(n int) string { return humanize.Comma(int64(n)) }

func printHeader(w io.Writer, host machine, s scale) {
	fmt.Fprintf(w, "## Results\n\n%s. %s.\n\n", host.hardware(), host.software())
	fmt.Fprint(w, "The contenders take short turns in one process, in rotating order, with default options. "+
		"A mean includes the background work and the garbage that a turn leaves behind. "+
		"\"vs\" is how many times as fast lowtide is: under 1× the other wins. "+
		"In a target, the better peer is the better of raft-boltdb and raft-wal.\n\n")
	if s != fullScale {
		fmt.Fprint(w, "**This is a quick run on small logs. The targets are set for a full one.**\n\n")
	}
	if host.fileSystem == "tmpfs" {
		fmt.Fprint(w, "**The files are in memory, where a flush is free. Name a disk with -dir.**\n\n")
	}
}
