package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/migrate"
)

// direction is one way between the two formats.
type direction struct {
	run    func(context.Context, string, migrate.Options) error
	target string // what the path holds afterwards
	back   string // the command that undoes it

	snapshots *snapshotExport // nil on the way to lowtide, which reads raft's snapshots as they are
}

type migrateReport struct {
	Path   string `json:"path"`
	DryRun bool   `json:"dry_run"`
	// AlreadyDone is true if the path had the wanted format, and the rest is zero.
	AlreadyDone bool   `json:"already_done"`
	FirstIndex  uint64 `json:"first_index"`
	LastIndex   uint64 `json:"last_index"`
	Entries     uint64 `json:"entries"`
	Keys        int    `json:"keys"`
	NeededBytes int64  `json:"needed_bytes"`
	FreeBytes   int64  `json:"free_disk_bytes"`
	Kept        string `json:"kept,omitempty"`

	Snapshots *snapshotsReport `json:"snapshots,omitempty"`
}

func (a *app) migrate() *cobra.Command {
	return a.convert("migrate PATH", "Turn a raft-boltdb file into a lowtide store, in place",
		direction{run: migrate.FromBolt, target: "a lowtide store", back: "export"})
}

func (a *app) export() *cobra.Command {
	var times string
	toBolt := func(ctx context.Context, path string, opts migrate.Options) error {
		opts.TimeFormat = migrate.TimeFormat(times)
		return migrate.ToBolt(ctx, path, opts)
	}
	snapshots := new(snapshotExport)
	cmd := a.convert("export PATH", "Turn a lowtide store into a raft-boltdb file, in place",
		direction{run: toBolt, target: "a raft-boltdb file", back: "migrate", snapshots: snapshots})
	snapshots.addFlags(cmd)
	cmd.Flags().StringVar(&times, "time-format", "", "msgpack's time `FORMAT`, old or new (default: the one that was migrated, or old)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f := migrate.TimeFormat(times); f != "" && f != migrate.OldTimeFormat && f != migrate.NewTimeFormat {
			return fmt.Errorf("--time-format is %s, and must be old or new", name(times))
		}
		return nil
	}
	return cmd
}

func (a *app) convert(use, short string, d direction) *cobra.Command {
	var dryRun bool
	var key keyFile
	cmd := a.command(use, short, short+`.

The copy is built beside PATH and compared with it entry by entry, then swapped in.
The old one is kept. If the command is interrupted, run it again.

With --key-file the lowtide store is encrypted. A raft-boltdb file is always plain.`,
		func(ctx context.Context, args []string) error {
			r := migrateReport{Path: args[0], DryRun: dryRun, AlreadyDone: true}
			if err := checkEither(r.Path); err != nil {
				return err
			}
			keys, err := key.read()
			if err == nil {
				err = d.snapshots.prepare(a, r.Path, keys)
			}
			if err != nil {
				return key.explain(err)
			}
			opts := migrate.Options{DryRun: dryRun, KeyWrapper: keys}
			opts.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, DisableTime: true, Output: warnings{a}})
			opts.Progress = func(p migrate.Progress) {
				r = migrateReport{
					Path: r.Path, DryRun: dryRun, FirstIndex: p.FirstIndex, LastIndex: p.LastIndex, Entries: p.Entries,
					Keys: p.Keys, NeededBytes: p.NeededBytes, FreeBytes: p.FreeBytes, Kept: p.Kept,
				}
				a.bar.stage(string(p.Stage))(int64(p.Done), int64(p.Entries))
			}
			if err := d.run(ctx, r.Path, opts); err != nil {
				return key.explain(err)
			}
			// The log has changed, which is reported whatever becomes of the snapshots.
			r.Snapshots, err = d.snapshots.run(ctx, a, r.Path, dryRun)
			return cmp.Or(a.report(r, func() {
				a.printConversion(r, d, key)
				if r.AlreadyDone && keys != nil && d.snapshots == nil {
					a.printf("Its encryption was not changed: the node does that when it starts with a key.\n")
				}
				a.printSnapshots(r.Snapshots, dryRun)
			}), err)
		})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "read everything and check for room, but write nothing")
	key.addFlag(cmd)
	return cmd
}

// warnings passes a logger's lines on, escaped.
type warnings struct{ a *app }

func (w warnings) Write(line []byte) (int, error) {
	w.a.warn("%s", line)
	return len(line), nil
}

// checkEither refuses a path with neither format. One that an interrupted swap has
// left vacant is the migration's to finish.
func checkEither(path string) error {
	if storedir.PendingSwap(disk, path) != nil || storedir.IsBolt(disk, path) {
		return nil
	}
	err := storedir.Check(disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no store and no bolt file at %s", path)
	}
	return pointToStore(path, err)
}

func (a *app) printConversion(r migrateReport, d direction, key keyFile) {
	if r.AlreadyDone {
		a.printf("%s is already %s.\n", name(r.Path), d.target)
		return
	}
	content := count(r.Entries, "entry", "entries")
	if r.Entries > 0 {
		content += fmt.Sprintf(" (%d-%d)", r.FirstIndex, r.LastIndex)
	}
	content += " and " + count(r.Keys, "stable key", "stable keys")
	if r.DryRun {
		a.printf("%s can become %s, with %s.\n", name(r.Path), d.target, content)
		a.printf("The copy needs up to %s, and %s is free.\nThis was a dry run: nothing was changed.\n", byteSize(r.NeededBytes), freeSize(r.FreeBytes))
		return
	}
	a.printf("%s is now %s, with %s.\nThe old one is kept as %s\n", name(r.Path), d.target, content, name(r.Kept))
	a.printf("Once the node has run, putting that back would roll back its vote. To go back:\n  lowtide %s %s", d.back, shellWord(r.Path))
	if key != "" {
		a.printf(" --key-file %s", shellWord(string(key)))
	}
	a.printf("\n")
}
