package main

import (
	"cmp"
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/offline"
)

const conversionHelp = `The copy is built beside PATH and compared with it entry by entry, then swapped in.
The old one is kept. If the command is interrupted, run it again.

With --key-file the lowtide store is encrypted, and the plain one that it replaces is
removed. A raft-boltdb file is always plain.`

var migrateCommand = command{
	use: "migrate PATH", flags: "snapshots stable dry-run key-file leave-buckets", run: (*app).migrate,
	short: "Turn a raft-boltdb file or a raft-wal directory into a lowtide store, in place",
	long: "Turn a raft-boltdb file or a raft-wal directory into a lowtide store, in place.\n\n" + conversionHelp + `

With --stable, PATH becomes one store with the log and all keys of that stable store.
It refuses a node that could not start from the result and its snapshots, which
without --snapshots are those beside PATH.`,
}

var exportCommand = command{
	use: "export PATH", flags: "snapshots dry-run key-file time-format uint64-key bytes-key", run: (*app).export,
	short: "Turn a lowtide store into a raft-boltdb file, in place",
	long: "Turn a lowtide store into a raft-boltdb file, in place.\n\n" + conversionHelp + `

With --snapshots, the snapshots that package snapstore compressed or encrypted are
rewritten in place, in plain, so that raft's own store reads them.`,
}

type migrateReport struct {
	Path   string `json:"path"`
	DryRun bool   `json:"dry_run"`
	// AlreadyDone is true if the path had the wanted format, and the rest is zero.
	AlreadyDone bool `json:"already_done"`
	offline.Status
	Snapshots *offline.ExportedSnapshots `json:"snapshots,omitempty"`

	// Target is what the path is to hold, and Back the command that undoes that.
	Target, Back    string `json:"-"`
	Stable, KeyFile string `json:"-"`
	KeptWAL         bool   `json:"-"`
}

const migrateText = `
{{if .AlreadyDone}}
{{name .Path}} is already {{.Target}}.
{{if and .KeyFile (eq .Back "export")}}Its encryption was not changed: the node does that when it starts with a key.{{end}}
{{else}}
{{name .Path}} {{if .DryRun}}can become{{else}}is now{{end}} {{.Target}}, with {{count .Entries "entry" "entries"}}
  {{- if .Entries}} ({{.FirstIndex}}-{{.LastIndex}}){{end}} and {{count .Keys "stable key" "stable keys"}}.
{{if .DryRun}}
The copy needs up to {{size .NeededBytes}}, and {{free .FreeBytes}} is free.
This was a dry run: nothing was changed.
{{else if .Stable}}
Give it to raft as both stores, or for raftnode rename it to raft.db.
Once the node has run so, going back to {{name .Stable}} would roll back its vote: delete that.
{{with .Kept}}The old log is kept as {{name .}}{{end}}
{{else if .KeptWAL}}
The old one is kept as {{name .Kept}}
Once the node has run, putting that back would roll back its vote.
To go back, see "Back to raft-wal" in docs/migrating.md.
{{else}}
{{with .Kept}}The old one is kept as {{name .}}
Once the node has run, putting that back would roll back its vote. To go back:
{{else}}The old one was plain, and has been removed. To go back to raft-boltdb:{{end}}
  lowtide {{.Back}} {{word .Path}}{{with .KeyFile}} --key-file {{word .}}{{end}}
{{end}}{{end}}
{{with .Snapshots}}{{range .Converted}}
Snapshot {{name .}} {{if $.DryRun}}can be converted for raft's own store
  {{- else}}is now plain, and raft's own store reads it{{end}}.
{{end}}
{{range .Damaged}}Snapshot {{name .ID}} stays as it is: {{.Problem}}
{{end}}
{{if not (or .Converted .Damaged)}}No snapshot needs converting.{{end}}
{{end}}`

func (a *app) migrate(ctx context.Context) error {
	if err := a.files.CheckConvertible(); err != nil {
		return err
	}
	run := func(m offline.Migration, ctx context.Context) error {
		switch {
		case m.Stable != "":
			return m.Merge(ctx)
		case m.IsWAL():
			return m.ToStore(ctx, offline.WALFormat)
		}
		return m.ToStore(ctx, offline.BoltFormat)
	}
	r := migrateReport{Target: "a lowtide store", Back: "export"}
	a.migration.CheckStart = true
	if err := a.convert(ctx, run, &r); err != nil {
		return err
	}
	return a.report(migrateText, r)
}

func (a *app) export(ctx context.Context) error {
	err := a.files.CheckConvertible()
	if err == nil {
		err = a.checkSnapshotExport()
	}
	r := migrateReport{Target: "a raft-boltdb file", Back: "migrate"}
	if err == nil {
		err = a.convert(ctx, offline.Migration.ToBolt, &r)
	}
	if err != nil {
		return err
	}
	// The log has changed, which is reported whatever becomes of the snapshots.
	if a.files.Snapshots != "" {
		r.Snapshots, err = a.files.ExportSnapshots(ctx, a.keys, r.DryRun)
	}
	return cmp.Or(a.report(migrateText, r), damageIf(r.Snapshots != nil && len(r.Snapshots.Damaged) > 0), err)
}

// checkSnapshotExport warns of snapshots that need converting, if none are named.
func (a *app) checkSnapshotExport() error {
	if a.files.Snapshots != "" {
		return a.files.CheckSnapshotExport(a.keys)
	}
	beside := offline.Files{FS: disk, Snapshots: a.files.SnapshotsBeside()}
	if beside.Snapshots != "" && beside.HasContainers() {
		a.warn("raft's own store cannot read the compressed or encrypted snapshots in %s. "+
			"To convert them, run this again with --snapshots %s", name(beside.Snapshots), shellWord(beside.Snapshots))
	}
	return nil
}

// convert runs a migration, and fills in r.
func (a *app) convert(ctx context.Context, run func(offline.Migration, context.Context) error, r *migrateReport) error {
	opts := a.migration
	opts.Files, opts.To.Keys = a.files, a.keys
	warnings := watcher(func(line []byte) { a.warn("%s", line) })
	opts.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, DisableTime: true, Output: warnings})
	r.Path, r.Stable, r.KeyFile, r.DryRun, r.AlreadyDone = a.files.Path, a.files.Stable, a.keyFile, opts.DryRun, true
	opts.Report = func(p offline.Status) {
		r.Status, r.AlreadyDone = p, false
		a.bar.stage(p.Stage)(int64(p.Done), int64(p.Entries))
	}
	if err := run(opts, ctx); err != nil {
		return err
	}
	if _, err := disk.Stat(r.Kept); err != nil && !r.DryRun {
		r.Kept = "" // it was plain
	}
	r.KeptWAL = r.Kept != "" && offline.Files{FS: disk, Path: r.Kept}.IsWAL()
	return nil
}
