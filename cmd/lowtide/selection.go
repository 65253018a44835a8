package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

// indexFlags are --from and --to.
type indexFlags struct {
	within            offline.Range
	hasFirst, hasLast bool
}

func (f *indexFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(countFlag(&f.within.First), "from", "the first `INDEX` (default: the log's first)")
	cmd.Flags().Var(countFlag(&f.within.Last), "to", "the last `INDEX` (default: the log's last)")
}

// check completes the flags once they are parsed.
func (f *indexFlags) check(cmd *cobra.Command) error {
	f.hasFirst, f.hasLast = cmd.Flags().Changed("from"), cmd.Flags().Changed("to")
	if !f.hasLast {
		f.within.Last = offline.Unknown
	}
	if f.within.First > f.within.Last {
		return fmt.Errorf("--from %d is above --to %d", f.within.First, f.within.Last)
	}
	return nil
}

// selection picks entries by index, time and type. All of its bounds are inclusive.
type selection struct {
	indexFlags
	since, until time.Time
	types        []string
}

func (s *selection) addFlags(cmd *cobra.Command) {
	s.indexFlags.addFlags(cmd)
	cmd.Flags().Var(timeFlag(&s.since), "since", "only entries stored at or after this `TIME`")
	cmd.Flags().Var(timeFlag(&s.until), "until", "only entries stored at or before this `TIME`")
	cmd.Flags().StringSliceVar(&s.types, "type", nil, "only entries of these `TYPES`: "+strings.Join(typeNames(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("type", cobra.FixedCompletions(typeNames(),
		cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (s *selection) check(cmd *cobra.Command) error {
	if cmd.Flags().Changed("type") && len(s.types) == 0 {
		s.types = []string{""}
	}
	for i, given := range s.types {
		s.types[i] = shortType(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(given)), "log"))
		if !slices.Contains(typeNames(), s.types[i]) {
			return fmt.Errorf("--type is %s, and must be among %s", name(given), strings.Join(typeNames(), ", "))
		}
	}
	if !s.until.IsZero() && s.since.After(s.until) {
		return fmt.Errorf("--since %s is after --until %s",
			s.since.UTC().Format(time.RFC3339), s.until.UTC().Format(time.RFC3339))
	}
	return s.indexFlags.check(cmd)
}

// has reports whether an entry within the indexes is selected. One that has no time, as in
// an old bolt file, counts as older than any time.
func (s *selection) has(entry offline.Entry) bool {
	return (s.since.IsZero() || !entry.Stored.Before(s.since)) &&
		(s.until.IsZero() || !entry.Stored.After(s.until)) &&
		(s.types == nil || slices.Contains(s.types, shortType(offline.TypeName(entry.Type))))
}

// shortType cuts the names of the types of raft's older protocols to fit a column.
func shortType(name string) string { return strings.TrimSuffix(name, "deprecated") }

func typeNames() (names []string) {
	for t := raft.LogCommand; t <= raft.LogConfiguration; t++ {
		names = append(names, shortType(offline.TypeName(t)))
	}
	return names
}
