package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// damage is one damaged place, and what it costs.
type damage struct {
	File       string     `json:"file"`
	Offset     int64      `json:"offset"`
	Problem    string     `json:"problem"`
	Unreadable []*entries `json:"unreadable"`
	Doubtful   []*entries `json:"doubtful"`

	besides string // what it costs other than entries
}

func damageOf(src *offline.Source) []damage {
	convert := func(ranges []offline.Range) []*entries {
		list := []*entries{}
		for _, r := range ranges {
			list = append(list, entriesOf(&r))
		}
		return list
	}
	list := []damage{}
	for _, d := range src.Damage() {
		list = append(list, damage{
			File: d.File, Offset: d.Offset, Problem: d.Problem,
			Unreadable: convert(d.Unreadable), Doubtful: convert(d.Doubtful), besides: d.Costs(),
		})
	}
	return list
}

func (d damage) place() string {
	return fmt.Sprintf("%s at offset %d: %s", d.File, d.Offset, d.Problem)
}

func (d damage) costs() (lines []string) {
	list := func(ranges []*entries) string {
		var parts []string
		for _, r := range ranges {
			parts = append(parts, r.String())
		}
		return strings.Join(parts, ", ")
	}
	if d.besides != "" {
		lines = append(lines, "costs "+d.besides)
	}
	if len(d.Unreadable) > 0 {
		lines = append(lines, "costs "+list(d.Unreadable))
	}
	if len(d.Doubtful) > 0 {
		lines = append(lines, fmt.Sprintf("puts %s in doubt: what is lost may be a deletion", list(d.Doubtful)))
	}
	if len(lines) == 0 {
		return []string{"costs no entry"}
	}
	return lines
}

func (d damage) oneLine() string { return d.place() + "; " + strings.Join(d.costs(), "; ") }

func (a *app) printDamage(path string, list []damage) {
	a.printf("%s is damaged in %s:\n", name(path), count(len(list), "place", "places"))
	for _, d := range list {
		a.printf("  %s\n", d.place())
		for _, line := range d.costs() {
			a.printf("    %s\n", line)
		}
	}
}

type verifyReport struct {
	Path string `json:"path"`
	// Entries counts those that can be read.
	Entries uint64   `json:"entries"`
	Damage  []damage `json:"damage"`
	Notes   []string `json:"notes"`
	// OtherFiles are the files in the store's directory that lowtide did not make.
	OtherFiles []string `json:"strangers"`
	Next       string   `json:"next,omitempty"`
	// Start is nil unless the snapshots were checked.
	Start *startReport `json:"start,omitempty"`
	offline.Encryption
	// Authenticated is nil without a key.
	Authenticated *offline.Authentication `json:"authenticated,omitempty"`

	snapshots string // their directory, for the commands to run next
	compacted bool   // the node depends on a snapshot
	raftWAL   bool   // some of the other files are raft-wal's
}

func (a *app) verify() *cobra.Command {
	var snapshots string
	var key keyFile
	cmd := a.command("verify PATH", "Check a store and its snapshots, or a backup",
		`Check every entry and every file that the store needs. List each damaged place, the
entries that it costs, and the command to run next. Name any files in the directory
that lowtide did not make. It changes nothing, and needs no key.

With --snapshots it also checks every snapshot, and that the node can start from them
and its log. If PATH is a backup, or - for one on standard input, it checks that.

With --key-file it also decrypts and authenticates every entry, value and snapshot,
which proves that the key opens the node or the backup.`,
		func(ctx context.Context, args []string) error {
			keys, err := key.read()
			if err != nil {
				return err
			}
			if meansBackup(args[0]) {
				return key.explain(a.verifyBackup(ctx, args[0], snapshots, keys))
			}
			collectEarly()
			var r verifyReport
			err = offline.UntilSteady(func() (err error) {
				r, err = a.verifyStore(ctx, a.files(args[0], snapshots), keys)
				return key.explain(err)
			})
			if err == nil {
				err = a.report(r, func() { a.printVerify(r) })
			}
			if err == nil && (len(r.Damage) > 0 || r.Authenticated.Fails() || r.Start != nil &&
				(!r.Start.CanStart || len(r.Start.RejectedSnapshots) > 0)) {
				return errDamageShown
			}
			return err
		})
	cmd.Flags().StringVar(&snapshots, "snapshots", "", snapshotsUsage)
	a.stableFlag(cmd)
	key.addFlag(cmd)
	return cmd
}

// meansBackup reports whether verify's operand is a stream or a backup's file.
func meansBackup(operand string) bool {
	info, err := disk.Stat(operand)
	return operand == pipe || err == nil && info.Special || offline.Files{FS: disk, Path: operand}.IsBackup()
}

func (a *app) verifyBackup(ctx context.Context, file, snapshots string, keys lowtide.KeyWrapper) error {
	if snapshots != "" {
		return offline.OwnSnapshotError(file)
	}
	if a.stable != "" {
		return offline.OwnTermError(file)
	}
	r := struct {
		File          string                  `json:"file"`
		Backup        *backupContents         `json:"backup"`
		Problem       string                  `json:"problem,omitempty"`
		Authenticated *offline.Authentication `json:"authenticated,omitempty"`
	}{File: file}
	err := a.readBackup(ctx, file, "reading the backup", func(in io.Reader) error {
		m, proof, err := offline.AuthenticateBackup(ctx, in, keys)
		if err == nil {
			r.Backup, r.Authenticated = new(contentsOf(m)), proof
		}
		return err
	})
	if errors.Is(err, errs.ErrCorrupt) && a.json {
		r.Problem = err.Error()
		return cmp.Or(a.printJSON(r, "  "), errDamageShown)
	} else if err != nil {
		return err
	}
	err = a.report(r, func() {
		a.printf("%s is a whole backup of %s, up to index %d: %s.\n",
			name(file), r.Backup.Taken, r.Backup.LastIndex, r.Backup)
		a.printAuthentication(r.Authenticated, r.Backup.Encryption)
	})
	if err == nil && r.Authenticated.Fails() {
		return errDamageShown
	}
	return err
}

func (a *app) verifyStore(ctx context.Context, files offline.Files, keys lowtide.KeyWrapper) (r verifyReport, err error) {
	src, err := files.OpenToVerify(ctx)
	if err != nil {
		return r, err
	}
	defer src.Close()
	survey := cmp.Or(src.Survey, new(offline.Survey))
	r = verifyReport{
		Path: files.Path, Entries: src.Entries, Damage: damageOf(src), Notes: append([]string{}, survey.Notes...),
		OtherFiles: append([]string{}, survey.OtherFiles...), raftWAL: survey.RaftWAL, compacted: src.Bounds.First > 1,
		snapshots: cmp.Or(files.Snapshots, files.SnapshotsBeside(), "DIR"),
	}
	if len(r.Damage) > 0 {
		r.Next = a.repairCommand(r.Path, r.snapshots)
	}
	r.Encryption, err = src.Encryption()
	if err == nil && keys != nil {
		r.Authenticated, err = src.Authenticate(ctx, keys)
	}
	if err != nil || files.Snapshots == "" {
		return r, err
	}
	start, err := src.CheckStart(ctx, true)
	if err == nil {
		r.Start = new(startOf(start))
	}
	return r, err
}

// warnOfDamage ends a command that has read around any damage.
func (a *app) warnOfDamage(src *offline.Source) error {
	if len(src.Damage()) == 0 {
		return nil
	}
	for _, d := range damageOf(src) {
		a.warn("%s", d.oneLine())
	}
	a.warn("the store is damaged, and this is what could be read: run \"lowtide verify %s\"", shellWord(src.Path))
	return errDamageShown
}

func (a *app) printRejected(rejected []offline.Rejected) {
	for _, s := range rejected {
		a.printf("Snapshot %s cannot be used: %s\n", name(s.ID), s.Problem)
	}
}

func (a *app) printStart(r verifyReport) {
	s := r.Start
	if s == nil {
		if r.compacted && len(r.Damage) == 0 {
			a.printf("The node also needs a snapshot. To check those too:\n  %s\n", a.verifyCommand(r.Path, r.snapshots))
		}
		return
	}
	a.printRejected(s.RejectedSnapshots)
	switch {
	case !s.CanStart:
		a.printCannotStart(*s)
		return
	case len(r.Damage) > 0:
	case s.Snapshot == nil:
		a.printf("The node can start from its log alone.\n")
	default:
		a.printf("The node can start from snapshot %s and its log.\n", name(s.Snapshot.ID))
	}
	if len(s.RejectedSnapshots) > 0 {
		a.printf("Have the node take a new snapshot, or move the damaged ones out of %s.\n", name(s.dir))
	}
}

func (a *app) printVerify(r verifyReport) {
	if len(r.Damage) == 0 {
		a.printf("%s has no damage: %s checked.\n", name(r.Path), count(r.Entries, "entry", "entries"))
	} else {
		a.printDamage(r.Path, r.Damage)
	}
	a.printStart(r)
	a.printAuthentication(r.Authenticated, r.Encryption)
	a.printStillPlain(r.Encryption)
	for _, note := range r.Notes {
		a.printf("Note: %s.\n", note)
	}
	if len(r.OtherFiles) > 0 {
		a.printf("\nThe directory also holds what lowtide did not make, and leaves alone:\n")
		for _, file := range r.OtherFiles {
			a.printf("  %s\n", name(file))
		}
	}
	if r.raftWAL {
		a.printf("A tool took this directory for raft-wal's, as Nomad's operator commands do. The empty log that\n" +
			"it reported was its own. You can delete wal-meta.db and the .wal files.\n")
	}
	if r.Next != "" {
		a.printf("\nTo see what a repair would keep, without changing anything:\n  %s\n", r.Next)
	}
}

func (a *app) repairCommand(path, snapshots string, flags ...string) string {
	return strings.Join(append([]string{"lowtide repair", a.nodeWords(path, snapshots)}, flags...), " ")
}

func (a *app) verifyCommand(path, snapshots string) string {
	return "lowtide verify " + a.nodeWords(path, snapshots)
}
