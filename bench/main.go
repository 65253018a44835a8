// Command bench compares lowtide with raft-boltdb, raft-wal, Pebble and the bare
// disk, and prints the result as Markdown:
//
//	CGO_ENABLED=0 go run -C bench .
//
// It exits with 1 if lowtide misses a "must", and with 2 on an error.
//
// Each workload is a work_*.go file that calls register. measure.go says how
// the contenders take turns, and what each is billed for. page.go puts the main
// rows in docs/performance.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A workload measures one kind of work, and adds its tables to the env.
type workload struct {
	name string
	rank int // its place in the report
	run  func(*env) error
}

var workloads []workload

func register(name string, rank int, run func(*env) error) {
	workloads = append(workloads, workload{name, rank, run})
	slices.SortFunc(workloads, func(a, b workload) int { return cmp.Compare(a.rank, b.rank) })
}

// config is the command line.
type config struct {
	workloads  []workload
	stores     []string
	loads      []string
	repeats    int
	scale      scale
	fullGrow   bool
	flushDelay time.Duration
	dir        string
	profile    string
	chart      string
	docs       string
}

var errMissed = errors.New(`lowtide missed a "must"`)

func main() {
	serveIfFollower()
	// A closed pipe or terminal ends the run as Ctrl-C does, with its files removed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	cfg, err := parseFlags(os.Args[1:], os.Stderr)
	if err == nil && cfg.flushDelay > 0 && os.Getenv(delayedVariable) == "" {
		err = rerunWithSlowFlushes(ctx, cfg.flushDelay)
	} else if err == nil {
		err = run(ctx, cfg, os.Stdout, os.Stderr)
	}
	stop()
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, "bench:", err)
	if errors.Is(err, errMissed) {
		os.Exit(1)
	}
	os.Exit(2)
}

func parseFlags(args []string, usage io.Writer) (config, error) {
	var names, all []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	for _, name := range append(slices.Clone(contenderNames), unwrappedName, tunedName) {
		all = append(all, slug(name))
	}
	known := strings.Join(names, ", ")

	cfg := config{scale: fullScale}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	pattern := flags.String("run", "", "run the workloads that match this `regexp`: "+known)
	stores := flags.String("stores", strings.Join(all, ","), "`list` of the contenders to run")
	loads := flags.String("loads", "", "run the cluster's loads that match this `regexp`: "+strings.Join(loadNames(), ", "))
	flags.IntVar(&cfg.repeats, "repeat", 1, "give each of the cluster's loads `n` times as many turns, for steadier figures")
	quick := flags.Bool("quick", false, "use small logs and few rounds, for rough figures")
	flags.BoolVar(&cfg.fullGrow, "grow-8gib", false, "grow each contender's log to 8 GiB, not 1 GiB")
	flags.DurationVar(&cfg.flushDelay, "flush-delay", 0, "make every flush take this much `longer`, as on a cloud disk; needs Linux")
	flags.StringVar(&cfg.dir, "dir", os.TempDir(), "`directory` on the disk to measure, with 6 GiB free")
	flags.StringVar(&cfg.profile, "cpuprofile", "", "write a CPU profile to `file`; samples carry the tag \"contender\"")
	flags.StringVar(&cfg.chart, "chart", "", "draw the run as SVG in `file`")
	flags.StringVar(&cfg.docs, "docs", "", "put the run's tables in the marked regions of this Markdown `file`")
	if err := flags.Parse(args); err != nil {
		return cfg, err
	}
	if flags.NArg() > 0 {
		return cfg, fmt.Errorf("unexpected argument %q: choose workloads with -run", flags.Arg(0))
	}
	if *quick {
		cfg.scale = quickScale
	}

	cfg.stores = strings.Split(*stores, ",")
	for _, name := range cfg.stores {
		if !slices.Contains(all, name) {
			return cfg, fmt.Errorf("-stores: %q is none of %s", name, strings.Join(all, ", "))
		}
	}
	if cfg.repeats < 1 {
		return cfg, fmt.Errorf("-repeat: %d is less than 1", cfg.repeats)
	}
	chosen, err := matching(*pattern, names)
	if err != nil {
		return cfg, fmt.Errorf("-run: %w", err)
	}
	cfg.workloads = slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !slices.Contains(chosen, w.name) })
	cfg.loads, err = matching(*loads, loadNames())
	if err != nil {
		return cfg, fmt.Errorf("-loads: %w", err)
	}
	return cfg, nil
}

// matching returns the names that match a pattern, of which there must be one.
func matching(pattern string, names []string) ([]string, error) {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !match.MatchString(name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%q matches none of %s", pattern, strings.Join(names, ", "))
	}
	return chosen, nil
}

// run prints the report to out, each workload's part as soon as it is known.
func run(ctx context.Context, cfg config, out, progress io.Writer) (err error) {
	if cfg.docs != "" {
		if err := cfg.checkPage(); err != nil {
			return fmt.Errorf("-docs: %w", err)
		}
	}
	root, err := os.MkdirTemp(cfg.dir, "lowtide-bench-")
	if err != nil {
		return fmt.Errorf("-dir: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	if cfg.profile != "" {
		f, err := os.Create(cfg.profile)
		if err != nil {
			return fmt.Errorf("-cpuprofile: %w", err)
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	host := describeMachine(root)
	printHeader(out, host, cfg.scale)
	var tables []*table
	byRegion := map[string][]*table{}
	for _, w := range cfg.workloads {
		start := time.Now()
		made, err := runWorkload(ctx, cfg, root, w)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		for _, t := range made {
			t.print(out)
		}
		if region := cfg.region(w); cfg.docs != "" && region != "" {
			byRegion[region] = append(byRegion[region], made...)
			if err := cfg.updatePage(region, host, byRegion[region]); err != nil {
				return fmt.Errorf("-docs: %w", err)
			}
		}
		tables = append(tables, made...)
		fmt.Fprintf(progress, "bench: %s took %.1f s\n", w.name, time.Since(start).Seconds())
	}

	verdict := printSummary(out, tables)
	if cfg.chart != "" {
		if err := writeChart(cfg.chart, host, tables); err != nil {
			return fmt.Errorf("-chart: %w", err)
		}
	}
	return verdict
}
