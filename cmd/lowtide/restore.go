package main

import (
	"context"

	"github.com/lowtide/lowtide/internal/offline"
)

var restoreCommand = command{
	use: "restore FILE DIR --peers FILE", flags: "peers to-index to-time accept-data-loss", run: (*app).restore,
	short: "Make the first node of a new cluster from a backup",
	long: `Check a backup, and make the first node of a new cluster from it in DIR, with the names
that the old node's files had. That node is the only voter in --peers, and the others join
it empty. A FILE of - is standard input.

It refuses a DIR that holds a node, and after an error it leaves nothing behind. If
it is killed, run it again. What is encrypted stays so, and no key is needed. Nor is
--accept-data-loss, since the backup stays as it is.`,
}

type restoreReport struct {
	File   string         `json:"file"`
	Backup backupContents `json:"backup"`
	// Path is the new store, and LastIndex the last entry that it has of the backup.
	Path      string          `json:"path"`
	Stable    string          `json:"stable,omitempty"`
	Snapshots string          `json:"snapshots"`
	LastIndex uint64          `json:"last_index"`
	Dropped   *offline.Range  `json:"dropped"`
	Term      uint64          `json:"term"`
	Servers   offline.Servers `json:"servers"`
}

const restoreText = sharedText + `
Restored {{name .Path}} to index {{.LastIndex}}, from the backup of {{.Backup.Taken}}.
{{with .Stable}}Its stable store is {{name .}}.{{end}}
Its snapshots are in {{name .Snapshots}}.
{{with .Dropped}}It leaves out the backup's {{.}}.{{end}}
{{with .Backup}}{{if ne .State "off"}}
{{if .Encrypted}}It is encrypted. {{end}}The node needs the key that was current when the backup was made
  {{- with .Fingerprint}}, with fingerprint {{.}}{{end}}.
{{if .NeedsSnapstore}}
Its snapshot is encrypted, so the node needs snapstore with that key: raft's own snapshot store
cannot read it, even if the old node used that. To stay with raft's, see "lowtide export --help".
{{end}}
{{template "still plain" .}}
{{end}}{{end}}

{{template "new cluster" .}}`

func (a *app) restore(ctx context.Context) (err error) {
	a.target.Members, err = readPeersFile(a.peersFile, oneVoter)
	if err != nil {
		return err
	}
	collectEarly()
	in, err := a.openBackup(ctx, "restoring")
	if err != nil {
		return err
	}
	restored, err := offline.Restore(ctx, disk, in, a.args[1], a.target)
	if err := in.finish(err); err != nil {
		return err
	}
	if restored.Term == 0 {
		a.warn("the backup has no term, so the old node kept its stable store apart. " +
			"The new node must use the restored store as its StableStore too, or its terms will go backwards")
	}
	made := restored.Layout.Under(a.args[1])
	r := restoreReport{
		File: a.args[0], Backup: contentsOf(restored.Manifest),
		Path: made.Path, Stable: made.Stable, Snapshots: made.Snapshots,
		LastIndex: restored.Founding.Index - 1, Term: restored.Founding.Term, Servers: a.target.Members.Servers,
	}
	if r.LastIndex < restored.Last() {
		r.Dropped = &offline.Range{First: r.LastIndex + 1, Last: restored.Last()}
	}
	return a.report(restoreText, r)
}
