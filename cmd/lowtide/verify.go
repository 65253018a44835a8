package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/storedir"
)

// damage is one damaged place, and what it costs.
type damage struct {
	File       string     `json:"file"`
	Offset     int64      `json:"offset"`
	Problem    string     `json:"problem"`
	Unreadable []*entries `json:"unreadable"`
	Doubtful   []*entries `json:"doubtful"`
}

func damageOf(survey *offline.Survey) []damage {
	convert := func(ranges []offline.Range) []*entries {
		list := []*entries{}
		for _, r := range ranges {
			list = append(list, entriesOf(&r))
		}
		return list
	}
	list := []damage{}
	for _, d := range survey.Damage {
		list = append(list, damage{File: d.File, Offset: d.Offset, Problem: d.Problem, Unreadable: convert(d.Unreadable), Doubtful: convert(d.Doubtful)})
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
	switch d.File {
	case format.MetaName:
		lines = append(lines, "costs the term and the vote")
	case format.KeysName:
		lines = append(lines, "costs the holds and the application's stable keys")
	case format.OddValuesName, format.EvenValuesName:
		lines = append(lines, "costs the application's stable keys whose newest value may have been there")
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
	// Strangers are the files in the store's directory that lowtide did not make.
	Strangers []string `json:"strangers"`
	Next      string   `json:"next,omitempty"`
	// Start is nil unless the snapshots were checked.
	Start *startReport `json:"start,omitempty"`

	compacted bool // the node depends on a snapshot
	raftWAL   bool // some of the strangers are raft-wal's
}

func (a *app) verify() *cobra.Command {
	var snapshots string
	cmd := a.command("verify PATH", "Check a store and its snapshots, or a backup",
		`Check every entry and every file that the store needs. List each damaged place, the
entries that it costs, and the command to run next. Name any files in the directory
that lowtide did not make. It changes nothing, and needs no key.

With --snapshots it also checks every snapshot, and that the node can start from them
and its log. If PATH is a backup, or - for one on standard input, it checks that.`,
		func(ctx context.Context, args []string) error {
			if meansBackup(args[0]) {
				return a.verifyBackup(ctx, args[0], snapshots)
			}
			r, err := a.verifyStore(ctx, args[0], snapshots)
			if err == nil {
				err = a.report(r, func() { a.printVerify(r) })
			}
			if err == nil && (len(r.Damage) > 0 || r.Start != nil && (!r.Start.CanStart || len(r.Start.RejectedSnapshots) > 0)) {
				return errDamageShown
			}
			return err
		})
	snapshotsFlag(cmd, &snapshots)
	cmd.PreRunE = nil // the flag is optional here
	return cmd
}

// meansBackup reports whether verify's operand is a stream or a backup's file.
func meansBackup(operand string) bool {
	info, err := disk.Stat(operand)
	return operand == pipe || err == nil && info.Special || isBackup(disk, operand)
}

func (a *app) verifyBackup(ctx context.Context, file, snapshots string) error {
	if snapshots != "" {
		return fmt.Errorf("%s is a backup, which has its own snapshot: leave --snapshots out", file)
	}
	r := struct {
		File    string          `json:"file"`
		Backup  *backupContents `json:"backup"`
		Problem string          `json:"problem,omitempty"`
	}{File: file}
	err := a.readBackup(ctx, file, "reading the backup", func(in io.Reader) error {
		m, err := offline.VerifyBackup(ctx, in)
		if err == nil {
			r.Backup = new(contentsOf(m))
		}
		return err
	})
	if errors.Is(err, errs.ErrCorrupt) && a.json {
		r.Problem = err.Error()
		return cmp.Or(a.printJSON(r, "  "), errDamageShown)
	} else if err != nil {
		return err
	}
	return a.report(r, func() {
		a.printf("%s is a whole backup of %s, up to index %d: %s.\n", name(file), r.Backup.Taken, r.Backup.LastIndex, r.Backup)
	})
}

func (a *app) verifyStore(ctx context.Context, path, snapshots string) (r verifyReport, err error) {
	survey, err := a.survey(ctx, path)
	if err != nil {
		return r, err
	}
	defer survey.Close()
	files, err := storedir.List(disk, path)
	if err != nil {
		return r, err
	}
	bounds, readable := survey.Readable()
	r = verifyReport{
		Path: path, Entries: readable, Damage: damageOf(survey), Notes: append([]string{}, survey.Notes...),
		Strangers: append([]string{}, files.Strangers...), raftWAL: files.RaftWAL(), compacted: bounds.First > 1,
	}
	if len(r.Damage) > 0 {
		r.Next = repairCommand(path, cmp.Or(snapshots, guessSnapshots(path)))
	}
	if snapshots == "" {
		return r, nil
	}
	start, err := a.checkStart(ctx, survey, path, snapshots, true)
	r.Start = &start
	return r, err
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
			a.printf("The node also needs a snapshot. To check those too:\n  %s\n", verifyCommand(r.Path, guessSnapshots(r.Path)))
		}
		return
	}
	switch a.printRejected(s.RejectedSnapshots); {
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
	for _, note := range r.Notes {
		a.printf("Note: %s.\n", note)
	}
	if len(r.Strangers) > 0 {
		a.printf("\nThe directory also holds what lowtide did not make, and leaves alone:\n")
		for _, stranger := range r.Strangers {
			a.printf("  %s\n", name(stranger))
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

func repairCommand(path, snapshots string, flags ...string) string {
	return strings.Join(append([]string{"lowtide repair", shellWord(path), "--snapshots", shellWord(snapshots)}, flags...), " ")
}

func verifyCommand(path, snapshots string) string {
	return fmt.Sprintf("lowtide verify %s --snapshots %s", shellWord(path), shellWord(snapshots))
}

// unknownDir stands for the snapshots in a command that the operator has to complete.
const unknownDir = "DIR"

// guessSnapshots returns the snapshots beside the store, where most programs keep
// them, or unknownDir.
func guessSnapshots(path string) string {
	dir := filepath.Join(path, "..", "snapshots")
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return unknownDir
	}
	return dir
}
