package cluster

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	kindsFlag = flag.String("kinds", "raftnode,alone,mixed,beside-bolt", "the kinds of cluster, with commas: raftnode, alone, mixed, bolt, beside-bolt, or all")
	schedules = flag.Uint64("schedules", 0, "how many random schedules to run of each kind (default 24, or 2 with -short)")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first schedule")
	onlySeed  = flag.Uint64("seed", 0, "run only this schedule")
	traceDir  = flag.String("traces", "", "a directory for the traces of the runs that fail, which are otherwise printed")
	allTraces = flag.Bool("all-traces", false, "with -traces, keep that of every run whose outcome is not fine")
	trace     = flag.Bool("show-trace", false, "print what happens as it happens, with the logs of raft and the stores")
)

// TestMain makes a panic on any goroutine show the labels that name its run.
func TestMain(m *testing.M) {
	err := os.Setenv("GODEBUG", "tracebacklabels=1,"+os.Getenv("GODEBUG"))
	if err != nil {
		panic(err)
	}
	debug.SetGCPercent(400) // the heap is small, and the runs make much garbage
	m.Run()
}

// live returns where a trace goes as it happens, or nil.
func live() io.Writer {
	if *trace {
		return os.Stdout
	}
	return nil
}

func seeds() (first, count uint64) {
	switch {
	case *onlySeed > 0:
		return *onlySeed, 1
	case *schedules > 0:
		return *firstSeed, *schedules
	case testing.Short():
		return *firstSeed, 2
	}
	return *firstSeed, 24
}

func chosenKinds(t *testing.T) (chosen []*kind) {
	if *kindsFlag == "all" {
		return kinds
	}
	for name := range strings.SplitSeq(*kindsFlag, ",") {
		i := slices.IndexFunc(kinds, func(k *kind) bool { return k.name == name })
		require.GreaterOrEqual(t, i, 0, "-kinds: there is no kind %q; see -help", name)
		chosen = append(chosen, kinds[i])
	}
	return chosen
}

// tally sums up the runs of one kind.
type tally struct {
	kind *kind
	took time.Duration

	mu     sync.Mutex
	runs   int
	seeds  map[*outcome][]uint64
	events map[event]int
	// lasted counts the runs that no divergence or failed start cut short, and troubled those with a panic or a stall.
	lasted, troubled int
}

func (s *tally) add(seed uint64, j *journal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs++
	s.seeds[j.outcome()] = append(s.seeds[j.outcome()], seed)
	if slices.Contains(survivable, j.outcome()) {
		s.lasted++
		if j.outcome() != fineOutcome {
			s.troubled++
		}
	}
	for e, n := range j.counts {
		s.events[e] += n
	}
}

func (s *tally) troubledShare() float64 { return float64(s.troubled) / float64(max(s.lasted, 1)) }

func TestRandomClusters(t *testing.T) {
	var tallies []*tally
	for _, k := range chosenKinds(t) {
		sum := &tally{kind: k, seeds: map[*outcome][]uint64{}, events: map[event]int{}}
		start := time.Now()
		t.Run(k.name, func(t *testing.T) { runSchedules(t, sum) })
		sum.took = time.Since(start)
		if sum.runs > 0 {
			tallies = append(tallies, sum)
		}
	}
	printTable(tallies)
	for _, sum := range tallies {
		checkThatFaultsStruck(t, sum)
	}
	compareWithBolt(t, tallies)
}

// compareWithBolt requires of a long run that panics and stalls are about as rare as on raft-boltdb, or rarer.
func compareWithBolt(t *testing.T, tallies []*tally) {
	i := slices.IndexFunc(tallies, func(sum *tally) bool { return sum.kind == boltKind })
	if i < 0 || tallies[i].runs < 1000 {
		return
	}
	for _, sum := range tallies {
		require.LessOrEqual(t, sum.troubledShare(), 1.5*tallies[i].troubledShare(), "panics and stalls of %s", sum.kind.name)
	}
}

func runSchedules(t *testing.T, sum *tally) {
	first, count := seeds()
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			j := simulate(t, randomSpec(seed, sum.kind), live(), (*cluster).runSchedule)
			sum.add(seed, j)
			report(t, sum.kind, seed, j)
		})
	}
}

// report fails the test if the run's outcome is not allowed, and prints or saves its trace.
func report(t *testing.T, k *kind, seed uint64, j *journal) {
	worst := j.outcome()
	allowed := slices.Contains(k.allowed, worst)
	if worst == fineOutcome || allowed && !*allTraces {
		return
	}
	text := j.String()
	if *traceDir != "" {
		path := filepath.Join(*traceDir, fmt.Sprintf("%s-%d.txt", k.name, seed))
		require.NoError(t, os.MkdirAll(*traceDir, 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		text = fmt.Sprintf("%q in %s\n", j.failures(), path)
	}
	if !allowed {
		t.Errorf("%s: %sReplay: go test ./raft_test/cluster -run RandomClusters -v -kinds %s -seed %d -show-trace",
			worst.name, text, k.name, seed)
	}
}

// checkThatFaultsStruck asks only for what so many schedules cannot miss by chance.
func checkThatFaultsStruck(t *testing.T, sum *tally) {
	var expected []event
	if sum.runs >= 24 {
		expected = []event{acknowledged, rejected, installed, truncated, joined, powerCut, failedAppend, lateSnapshot}
	}
	if sum.runs >= 200 {
		expected = append(expected, removed, restored, recovered, transferred, addedNonvoter,
			cutBeforeWipe, cutAfterTruncation, cutInVote, cutInMidWrite, failedDelete, failedRead)
	}
	if sum.kind == raftnodeKind && sum.runs >= 24 {
		expected = append(expected, extended, noticed)
	}
	for _, e := range expected {
		require.NotZero(t, sum.events[e], "%s: no %s", sum.kind.name, e)
	}
	if sum.kind == boltKind && sum.runs >= 200 {
		require.NotEmpty(t, sum.seeds[unsafeOutcome], "the schedules find no divergence on raft-boltdb")
	}
}

func printTable(tallies []*tally) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(name string, cell func(*tally) string) {
		for _, sum := range tallies {
			fmt.Fprint(table, cell(sum), "\t")
		}
		fmt.Fprintln(table, "  "+name)
	}
	row("", func(s *tally) string { return s.kind.name })
	row("schedules, whose worst outcome was:", func(s *tally) string { return fmt.Sprint(s.runs) })
	for _, o := range outcomes {
		row("  "+o.name, func(s *tally) string { return fmt.Sprint(len(s.seeds[o])) })
	}
	row("panics and stalls, of the runs with nothing worse", func(s *tally) string { return fmt.Sprintf("%.1f%%", 100*s.troubledShare()) })
	row("", func(s *tally) string { return s.took.Round(time.Second).String() })
	events := map[event]int{}
	for _, sum := range tallies {
		maps.Copy(events, sum.events)
	}
	for _, e := range slices.Sorted(maps.Keys(events)) {
		row(string(e), func(s *tally) string { return fmt.Sprint(s.events[e]) })
	}
	_ = table.Flush() // to the test's output
}

// The schedules are worth running only if they find divergence where it is known to be.
func TestSchedulesFindDivergenceOnRaftBoltdb(t *testing.T) {
	for seed := range uint64(500) {
		j := simulate(t, randomSpec(seed+1, boltKind), live(), (*cluster).runSchedule)
		if detail, found := j.breaches[diverged]; found {
			t.Logf("seed %d: %s", seed+1, detail)
			return
		}
	}
	t.Fatal("no schedule made state machines differ")
}
