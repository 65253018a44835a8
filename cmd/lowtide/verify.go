package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

var verifyCommand = command{
	use: "verify PATH", flags: "snapshots stable key-file", run: (*app).verify,
	short: "Check a store and its snapshots, or a backup",
	long: `Check every entry and every file that the store needs. List each damaged place, the
entries that it costs, and the command to run next. Name any files in the directory
that lowtide did not make. It changes nothing, and needs no key.

With --snapshots it also checks every snapshot, and that the node can start from them
and its log. If PATH is a backup, or - for one on standard input, it checks that.

With --key-file it also decrypts and authenticates every entry, value and snapshot,
which proves that the key opens the node or the backup.`,
}

type verifyReport struct {
	Path string `json:"path"`
	// Entries counts those that can be read.
	Entries uint64                        `json:"entries"`
	Damage  offline.List[*offline.Damage] `json:"damage"`
	Notes   offline.List[string]          `json:"notes"`
	// OtherFiles are the files in the store's directory that lowtide did not make.
	OtherFiles offline.List[string] `json:"strangers"`
	Next       string               `json:"next,omitempty"`
	// Start is nil unless the snapshots were checked.
	Start *offline.Start `json:"start,omitempty"`
	offline.Encryption
	// Authenticated is nil without a key.
	Authenticated *offline.Authentication `json:"authenticated,omitempty"`

	Compacted bool `json:"-"` // the node depends on a snapshot
	RaftWAL   bool `json:"-"` // some of the other files are raft-wal's
}

const verifyText = sharedText + `
{{if .Damage}}{{template "damage" .}}
{{else}}{{name .Path}} has no damage: {{count .Entries "entry" "entries"}} checked.{{end}}
{{with .Start}}
{{template "rejected snapshots" .}}
{{if not .CanStart}}{{template "cannot start" .}}{{else}}
{{if not $.Damage}}The node can start from {{with .From.ID}}snapshot {{name .}} and its log
  {{- else}}its log alone{{end}}.{{end}}
{{if .Rejected}}Move the damaged snapshots out of {{name .Dir}}, and have the node take a new one.{{end}}
{{end}}
{{else}}{{if and .Compacted (not .Damage)}}
The node also needs a snapshot. To check those too:
  {{command "verify"}}
{{end}}{{end}}` + authenticatedText + `
{{template "still plain" .}}
{{range .Notes}}Note: {{.}}.
{{end}}
{{with .OtherFiles}}

The directory also holds what lowtide did not make, and leaves alone:
{{range .}}  {{name .}}
{{end}}{{end}}
{{if .RaftWAL}}
A tool took this directory for raft-wal's, as Nomad's operator commands do. The empty log that
it reported was its own. You can delete wal-meta.db and the .wal files.
{{end}}
{{with .Next}}

To see what a repair would keep, without changing anything:
  {{.}}
{{end}}`

const authenticatedText = `
{{with .Authenticated}}{{if .Fails}}
The key does not vouch for {{count .Failures "item" "items"}}:
{{range .Failed}}  {{.}}
{{end}}
No repair can mend that. Use another node, or another backup.
{{else if and (eq $.State "off") (not .Snapshots)}}
Nothing in it is encrypted, so the key was not used.
{{else}}
The key opens and authenticates {{count .Entries "entry" "entries"}}, {{count .Values "stable value" "stable values"}}
  {{- ""}} and {{count .Snapshots "snapshot" "snapshots"}}.
{{end}}{{end}}`

func (a *app) verify(ctx context.Context) error {
	info, _ := disk.Stat(a.files.Path) // opening it will say what is wrong
	if a.files.Path == pipe || info.Special || a.files.IsBackup() {
		return a.verifyBackup(ctx)
	}
	collectEarly()
	return offline.UntilSteady(func() error { return a.verifyNode(ctx) })
}

func (a *app) verifyNode(ctx context.Context) error {
	src, err := a.files.OpenToVerify(ctx)
	if err != nil {
		return err
	}
	defer src.Close()
	survey := cmp.Or(src.Survey, new(offline.Survey))
	r := verifyReport{
		Path: src.Path, Entries: src.Entries, Damage: src.Damage(), Notes: survey.Notes,
		OtherFiles: survey.OtherFiles, RaftWAL: survey.RaftWAL, Compacted: src.Bounds.First > 1,
	}
	if len(r.Damage) > 0 {
		r.Next = a.commandLine("repair")
	}
	r.Encryption, err = src.Encryption()
	if err == nil && a.keys != nil {
		r.Authenticated, err = src.Authenticate(ctx, a.keys)
	}
	if err != nil {
		return err
	}
	damaged := len(r.Damage) > 0 || r.Authenticated.Fails()
	if a.files.Snapshots != "" {
		start, err := src.CheckStart(ctx, true)
		if err != nil {
			return err
		}
		r.Start = &start
		damaged = damaged || !start.CanStart || len(start.Rejected) > 0
	}
	return cmp.Or(a.report(verifyText, r), damageIf(damaged))
}

type verifyBackupReport struct {
	File          string                  `json:"file"`
	Backup        *backupContents         `json:"backup"`
	Problem       string                  `json:"problem,omitempty"`
	Authenticated *offline.Authentication `json:"authenticated,omitempty"`
	State         string                  `json:"-"` // of the backup's encryption
}

const verifyBackupText = sharedText + `
{{with .Backup}}{{name $.File}} is a whole backup of {{.Taken}}, up to index {{.LastIndex}}: {{template "contents" .}}.
{{end}}` + authenticatedText

func (a *app) verifyBackup(ctx context.Context) error {
	r := verifyBackupReport{File: a.files.Path}
	if err := a.files.CheckBackupIsAlone(); err != nil {
		return err
	}
	in, err := a.openBackup(ctx, "reading the backup")
	if err != nil {
		return err
	}
	manifest, authenticated, err := offline.AuthenticateBackup(ctx, in, a.keys)
	r.Authenticated, err = authenticated, in.finish(err)
	if errors.Is(err, lowtide.ErrCorrupt) && a.json {
		return cmp.Or(a.printJSON(verifyBackupReport{File: r.File, Problem: err.Error()}), errDamageShown)
	}
	if err != nil {
		return err
	}
	r.Backup = new(contentsOf(manifest))
	r.State = r.Backup.State
	return cmp.Or(a.report(verifyBackupText, r), damageIf(r.Authenticated.Fails()))
}
