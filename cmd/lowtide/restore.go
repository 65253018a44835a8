package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type restoreReport struct {
	File   string         `json:"file"`
	Backup backupContents `json:"backup"`
	// Path is the new store, and LastIndex the last entry that it has of the backup.
	Path      string   `json:"path"`
	Stable    string   `json:"stable,omitempty"`
	Snapshots string   `json:"snapshots"`
	LastIndex uint64   `json:"last_index"`
	Dropped   *entries `json:"dropped"`
	Term      uint64   `json:"term"`
	Servers   servers  `json:"servers"`
}

func (a *app) restore() *cobra.Command {
	var flags targetFlags
	cmd := a.command("restore FILE DIR --peers FILE", "Make the first node of a new cluster from a backup",
		`Check a backup, and make the first node of a new cluster from it in DIR, with the names
that the old node's files had. The others join that one empty. A FILE of - is standard
input.

It refuses a DIR that holds a node, and after an error it leaves nothing behind. If
it is killed, run it again. What is encrypted stays so, and no key is needed.`,
		func(ctx context.Context, args []string) error {
			if err := flags.readPeers(); err != nil {
				return err
			}
			collectEarly()
			var restored offline.Restored
			err := a.readBackup(ctx, args[0], "restoring", func(in io.Reader) (err error) {
				restored, err = offline.Restore(ctx, disk, in, args[1], flags.Target)
				return err
			})
			if err != nil {
				return err
			}
			if restored.Term == 0 {
				a.warn("the backup has no term, so the old node kept its stable store apart. " +
					"The new node must use the restored store as its StableStore too, or its terms will go backwards")
			}
			made := restored.Layout.Under(args[1])
			r := restoreReport{
				File: args[0], Backup: contentsOf(restored.Manifest), Path: made.Path,
				Stable: made.Stable, Snapshots: made.Snapshots,
				LastIndex: restored.Founding.Index - 1, Term: restored.Founding.Term,
				Servers: serversOf(flags.Members.Servers),
			}
			if r.LastIndex < restored.Last() {
				r.Dropped = entriesOf(&offline.Range{First: r.LastIndex + 1, Last: restored.Last()})
			}
			return a.report(r, func() { a.printRestore(r, flags.Target) })
		})
	flags.add(cmd, "allowed as in recover, and not needed: the backup stays as it is")
	return cmd
}

func (a *app) printRestore(r restoreReport, target offline.Target) {
	a.printf("Restored %s to index %d, from the backup of %s.\n", name(r.Path), r.LastIndex, r.Backup.Taken)
	if r.Stable != "" {
		a.printf("Its stable store is %s.\n", name(r.Stable))
	}
	a.printf("Its snapshots are in %s.\n", name(r.Snapshots))
	if r.Dropped != nil {
		a.printf("It leaves out the backup's %s.\n", r.Dropped)
	}
	a.printNeededKey(r.Backup)
	a.printf("\n")
	a.printNewCluster(target)
}
