package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

type diffReport struct {
	Logs [2]diffLog `json:"logs"`
	// Equal counts the entries that both logs have alike, before any difference.
	Equal      uint64      `json:"equal_entries"`
	NoData     bool        `json:"no_data"`
	Difference *difference `json:"difference"`

	equal offline.Range
}

type diffLog struct {
	Path    string   `json:"path"`
	Entries *entries `json:"entries"`
}

type difference struct {
	Index uint64 `json:"index"`
	// In is the first part that differs: term, type, data or extensions.
	In      string      `json:"in"`
	Entries [2]compared `json:"entries"`
}

// diffSide is one of the two logs, with its key.
type diffSide struct {
	*offline.Source
	keys    lowtide.KeyWrapper
	keyFlag string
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
			sides := [2]diffSide{{keys: keys, keyFlag: "--key-file"}, {keys: keys, keyFlag: "--second-key-file"}}
			if secondKey != "" {
				if sides[1].keys, err = secondKey.readFlag(sides[1].keyFlag); err != nil {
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
	cmd.Flags().StringVar((*string)(&secondKey), "second-key-file", "", "the `FILE` with the key of the second PATH, if that is another")
	return cmd
}

func (a *app) showDiff(ctx context.Context, sides [2]diffSide, flags compareFlags) error {
	r := diffReport{NoData: flags.noData}
	within, common := flags.within, true
	for i, side := range sides {
		both, ok := offline.Overlap(within, side.Bounds)
		r.Logs[i], within, common = diffLog{side.Path, held(side.Source)}, both, common && side.Entries > 0 && ok
	}
	if common {
		if err := r.compare(ctx, sides, flags, within, a.showProgress("comparing", within)); err != nil {
			return err
		}
	}
	var err error
	if r.Equal == 0 && r.Difference == nil {
		err = fmt.Errorf("there is no index to compare: %s has %s, and %s has %s", r.Logs[0].Path, r.Logs[0].Entries, r.Logs[1].Path, r.Logs[1].Entries)
	} else if err = a.report(r, func() { a.printDiff(r) }); err == nil && r.Difference != nil {
		err = errDamageShown
	}
	return cmp.Or(a.warnOfDamage(sides[0].Source), a.warnOfDamage(sides[1].Source), err)
}

// compare walks both logs in step, past the indexes that only one has.
func (r *diffReport) compare(ctx context.Context, sides [2]diffSide, flags compareFlags, within offline.Range, progress func(uint64)) error {
	var secondErr error
	next, stop := iter.Pull(func(yield func(compared) bool) {
		secondErr = flags.walk(ctx, sides[1].Source, sides[1].keys, sides[1].keyFlag, within, func(entry compared) error {
			if !yield(entry) {
				return offline.ErrEnough
			}
			return nil
		})
	})
	second, more := next()
	err := flags.walk(ctx, sides[0].Source, sides[0].keys, sides[0].keyFlag, within, func(first compared) error {
		for more && second.Index < first.Index {
			second, more = next()
		}
		switch {
		case !more:
			return offline.ErrEnough
		case second.Index > first.Index:
			return nil
		}
		if part := first.differsFrom(second); part != "" {
			r.Difference = &difference{Index: first.Index, In: part, Entries: [2]compared{first, second}}
			return offline.ErrEnough
		}
		if r.Equal++; r.Equal == 1 {
			r.equal.First = first.Index
		}
		r.equal.Last = first.Index
		progress(first.Index)
		return nil
	})
	stop()
	return cmp.Or(err, secondErr)
}

// differsFrom names the first part in which two entries differ, if any.
func (c compared) differsFrom(other compared) string {
	switch {
	case c.Term != other.Term:
		return "term"
	case c.kind != other.kind:
		return "type"
	case c.Bytes != other.Bytes || !bytes.Equal(c.data, other.data):
		return "data"
	case !bytes.Equal(c.extensions, other.extensions):
		return "extensions"
	}
	return ""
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
		rows = append(rows, []string{name(r.Logs[i].Path).String(), fmt.Sprintf("term %d, %s, %s", entry.Term, shortType(entry.Type), byteSize(int64(entry.Bytes)))})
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
