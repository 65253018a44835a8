package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type diffReport struct {
	Logs [2]diffLog `json:"logs"`
	// Equal counts the entries that both logs have alike, before any difference.
	Equal      uint64              `json:"equal_entries"`
	NoData     bool                `json:"no_data"`
	Difference *offline.Difference `json:"difference"`

	equal offline.Range
}

type diffLog struct {
	Path    string   `json:"path"`
	Entries *entries `json:"entries"`
}

func (a *app) diff() *cobra.Command {
	var flags compareFlags
	var key, secondKey keyFile
	cmd := a.command("diff PATH PATH", "Find the first index at which two nodes' logs differ",
		`Find the first index at which two nodes' logs differ in term, type, data or
extensions, and exit with 3 if there is one. Only indexes that both logs have are
compared, since healthy nodes hold different ranges. For logs on two machines, see hash.

Either PATH may be a raft-boltdb file or a backup.
An encrypted store needs a key or --no-data.`,
		func(ctx context.Context, args []string) error {
			keys, err := key.read()
			if err != nil {
				return err
			}
			sides := [2]offline.Side{
				{Keys: keys, KeyFlag: "--key-file", NoData: flags.noData},
				{Keys: keys, KeyFlag: "--second-key-file", NoData: flags.noData},
			}
			if secondKey != "" {
				if sides[1].Keys, err = secondKey.readFlag(sides[1].KeyFlag); err != nil {
					return err
				}
			}
			return offline.UntilSteady(func() (err error) {
				for i := range sides {
					if sides[i].Source, err = a.files(args[i], "").Open(ctx); err != nil {
						return err
					}
					defer sides[i].Close()
				}
				return a.showDiff(ctx, sides, flags)
			})
		})
	flags.addFlags(cmd)
	key.addFlag(cmd)
	cmd.Flags().StringVar((*string)(&secondKey), "second-key-file", "",
		"the `FILE` with the key of the second PATH, if that is another")
	return cmd
}

func (a *app) showDiff(ctx context.Context, sides [2]offline.Side, flags compareFlags) error {
	r := diffReport{NoData: flags.noData}
	for i, side := range sides {
		r.Logs[i] = diffLog{side.Path, held(side.Source)}
	}
	found, err := offline.Diff(ctx, sides, flags.within)
	if err != nil {
		return err
	}
	r.Equal, r.equal, r.Difference = found.Equal, found.Range, found.Difference
	if r.Equal == 0 && r.Difference == nil {
		err = fmt.Errorf("there is no index to compare: %s has %s, and %s has %s",
			r.Logs[0].Path, r.Logs[0].Entries, r.Logs[1].Path, r.Logs[1].Entries)
	} else {
		err = a.report(r, func() { a.printDiff(r) })
	}
	if err == nil && r.Difference != nil {
		err = errDamageShown
	}
	return cmp.Or(a.warnOfDamage(sides[0].Source), a.warnOfDamage(sides[1].Source), err)
}

func (a *app) printDiff(r diffReport) {
	for _, log := range r.Logs {
		a.printf("%s has %s.\n", name(log.Path), log.Entries)
	}
	if r.Equal > 0 {
		a.printf("They agree on %s", entriesOf(&r.equal))
		if absent := r.equal.Last - r.equal.First + 1 - r.Equal; absent > 0 {
			a.printf(", but for %d that one of them lacks", absent)
		}
		if r.NoData {
			a.printf(". The data was not compared")
		}
		a.printf(".\n")
	}
	d := r.Difference
	if d == nil {
		return
	}
	a.printf("\nThey differ at index %d, in the %s:\n", d.Index, d.In)
	var rows [][]string
	for i, entry := range d.Entries {
		rows = append(rows, []string{name(r.Logs[i].Path).String(),
			fmt.Sprintf("term %d, %s, %s", entry.Term, shortType(entry.Type), byteSize(int64(entry.Bytes)))})
	}
	a.table("  ", rows)
	if d.In == "term" {
		a.printf("\nRaft allows that if one of the two was never committed, and the leader then replaces it.\n")
	} else {
		a.printf("\nRaft never gives two entries one index and term. The logs are from different clusters or\n" +
			"recoveries, or one was changed.\n")
	}
	a.printf("To see them:\n")
	for _, log := range r.Logs {
		a.printf("  lowtide dump %s --from %d --to %[2]d --data\n", shellWord(log.Path), d.Index)
	}
}
