package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/migrate"
)

// direction is one way between the two formats.
type direction struct {
	run    func(context.Context, string, migrate.Options) error
	target string // what the path holds afterwards
	back   string // the command that undoes it

	snapshots *string // --snapshots. It is nil on the way to lowtide, which reads raft's as they are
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

	Snapshots *offline.ExportedSnapshots `json:"snapshots,omitempty"`
}

func (a *app) migrate() *cobra.Command {
	var leaveBuckets bool
	var snapshots string
	toStore := func(ctx context.Context, path string, opts migrate.Options) error {
		opts.LeaveBuckets = leaveBuckets
		ctx = offline.WithNode(ctx, a.files(path, snapshots))
		if a.stable != "" {
			return migrate.Merge(ctx, path, storePath(a.stable), opts)
		}
		if a.files(path, "").IsWAL() {
			return migrate.FromWAL(ctx, path, opts)
		}
		return migrate.FromBolt(ctx, path, opts)
	}
	cmd := a.convert("migrate PATH", "Turn a raft-boltdb file or a raft-wal directory into a lowtide store, in place",
		direction{run: toStore, target: "a lowtide store", back: "export"})
	a.stableFlag(cmd)
	cmd.Long += "\n\nWith --stable, PATH becomes one store with the log and all keys of that stable store."
	cmd.Long += "\nIt refuses a node that could not start from the result and its snapshots."
	cmd.Flags().Var(pathFlag(&snapshots), "snapshots", "the `DIR` with the node's snapshots (default: those beside PATH)")
	cmd.Flags().BoolVar(&leaveBuckets, "leave-buckets", false,
		"migrate a bolt file that also has the program's own buckets, which stay in the old file")
	return cmd
}

func (a *app) export() *cobra.Command {
	var times string
	var keys, numbers []string
	toBolt := func(ctx context.Context, path string, opts migrate.Options) error {
		opts.TimeFormat, opts.Keys, opts.Uint64Keys = migrate.TimeFormat(times), keys, numbers
		return migrate.ToBolt(ctx, path, opts)
	}
	snapshots := new(string)
	cmd := a.convert("export PATH", "Turn a lowtide store into a raft-boltdb file, in place",
		direction{run: toBolt, target: "a raft-boltdb file", back: "migrate", snapshots: snapshots})
	cmd.Flags().StringVar(snapshots, "snapshots", "",
		"also turn the compressed or encrypted snapshots in `DIR` into raft's own")
	cmd.Long += `

With --snapshots, the snapshots that package snapstore compressed or encrypted are
rewritten in place, in plain, so that raft's own store reads them.`
	cmd.Flags().StringVar(&times, "time-format", "",
		"msgpack's time `FORMAT`, old or new (default: the one that was migrated, or old)")
	cmd.Flags().StringArrayVar(&numbers, "uint64-key", nil,
		"in a store that came from raft-wal, a `KEY` that the program sets with SetUint64")
	cmd.Flags().StringArrayVar(&keys, "bytes-key", nil, "likewise, a `KEY` with 8 bytes that it sets with Set")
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

With --key-file the lowtide store is encrypted, and the plain one that it replaces is
removed. A raft-boltdb file is always plain.`,
		func(ctx context.Context, args []string) error {
			r := migrateReport{Path: args[0], DryRun: dryRun, AlreadyDone: true}
			files := a.files(r.Path, "")
			if err := files.CheckConvertible(); err != nil {
				return err
			}
			keys, err := key.read()
			if err == nil && d.snapshots != nil {
				files.Snapshots = *d.snapshots
				err = a.checkSnapshotExport(files, keys)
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
			if _, err := disk.Stat(r.Kept); err != nil && !dryRun {
				r.Kept = "" // it was plain
			}
			// The log has changed, which is reported whatever becomes of the snapshots.
			if files.Snapshots != "" {
				r.Snapshots, err = files.ExportSnapshots(ctx, keys, dryRun)
			}
			if r.Snapshots != nil && len(r.Snapshots.Damaged) > 0 {
				err = errDamageShown
			}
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
		a.printf("The copy needs up to %s, and %s is free.\nThis was a dry run: nothing was changed.\n",
			byteSize(r.NeededBytes), freeSize(r.FreeBytes))
		return
	}
	a.printf("%s is now %s, with %s.\n", name(r.Path), d.target, content)
	if a.stable != "" {
		a.printf("Give it to raft as both stores, or for raftnode rename it to raft.db.\n"+
			"Once the node has run so, going back to %s would roll back its vote: delete that.\n", name(a.stable))
		if r.Kept != "" {
			a.printf("The old log is kept as %s\n", name(r.Kept))
		}
		return
	}
	if r.Kept == "" {
		a.printf("The old one was plain, and has been removed. To go back to raft-boltdb:\n  lowtide %s %s --key-file %s\n",
			d.back, shellWord(r.Path), shellWord(string(key)))
		return
	}
	a.printf("The old one is kept as %s\n", name(r.Kept))
	if a.files(r.Kept, "").IsWAL() {
		a.printf("Once the node has run, putting that back would roll back its vote.\n" +
			"To go back, see \"Back to raft-wal\" in docs/migrating.md.\n")
		return
	}
	a.printf("Once the node has run, putting that back would roll back its vote. To go back:\n  lowtide %s %s",
		d.back, shellWord(r.Path))
	if key != "" {
		a.printf(" --key-file %s", shellWord(string(key)))
	}
	a.printf("\n")
}

// checkSnapshotExport warns of snapshots that need converting, if none are named.
func (a *app) checkSnapshotExport(files offline.Files, keys lowtide.KeyWrapper) error {
	if files.Snapshots != "" {
		return files.CheckSnapshotExport(keys)
	}
	files.Snapshots = files.SnapshotsBeside()
	if files.Snapshots != "" && files.HasContainers() {
		a.warn("raft's own store cannot read the compressed or encrypted snapshots in %s. "+
			"To convert them, run this again with --snapshots %s", name(files.Snapshots), shellWord(files.Snapshots))
	}
	return nil
}

func (a *app) printSnapshots(r *offline.ExportedSnapshots, dryRun bool) {
	if r == nil {
		return
	}
	for _, id := range r.Converted {
		if dryRun {
			a.printf("Snapshot %s can be converted for raft's own store.\n", name(id))
		} else {
			a.printf("Snapshot %s is now plain, and raft's own store reads it.\n", name(id))
		}
	}
	for _, s := range r.Damaged {
		a.printf("Snapshot %s stays as it is: %s\n", name(s.ID), s.Problem)
	}
	if len(r.Converted)+len(r.Damaged) == 0 {
		a.printf("No snapshot needs converting.\n")
	}
}
