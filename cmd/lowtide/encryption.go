package main

import (
	"fmt"

	"github.com/lowtide/lowtide/internal/offline"
)

// encryptionRows are info's. There are none for a node that has no key.
func encryptionRows(e offline.Encryption) (rows [][]string) {
	if e.State == "off" {
		return nil
	}
	rows = append(rows, []string{"Encryption", e.State})
	if e.Fingerprint != "" {
		rows = append(rows, []string{"Fingerprint", e.Fingerprint})
	}
	if e.Plain == nil {
		return rows
	}
	rows = append(rows, []string{"Still plain", e.Plain.String()})
	for _, c := range e.Plain.Copies {
		fate := "the running node removes it"
		if c.KeptBecause != "" {
			fate = "yours to remove, since " + c.KeptBecause
		}
		rows = append(rows, []string{"Plain copy", fmt.Sprintf("%s (%s)", name(c.Path), fate)})
	}
	return rows
}

// printAuthentication says what verify's key has shown. proof is nil if it was given none.
func (a *app) printAuthentication(proof *offline.Authentication, e offline.Encryption) {
	switch {
	case proof == nil:
	case proof.Fails():
		a.printf("The key does not vouch for %s:\n", count(proof.Failures, "item", "items"))
		for _, failure := range proof.Failed {
			a.printf("  %s\n", failure)
		}
		a.printf("No repair can mend that. Use another node, or another backup.\n")
	case e.State == "off" && proof.Snapshots == 0:
		a.printf("Nothing in it is encrypted, so the key was not used.\n")
	default:
		a.printf("The key opens and authenticates %s, %s and %s.\n", count(proof.Entries, "entry", "entries"),
			count(proof.Values, "stable value", "stable values"), count(proof.Snapshots, "snapshot", "snapshots"))
	}
}

// printStillPlain follows the report of verify or restore.
func (a *app) printStillPlain(e offline.Encryption) {
	if e.Plain != nil {
		a.printf("It is only partly encrypted. Still plain: %s.\n", e.Plain)
	}
}

// printNeededKey follows restore's report.
func (a *app) printNeededKey(c backupContents) {
	if c.State == "off" {
		return
	}
	if c.Encrypted {
		a.printf("It is encrypted. ")
	}
	a.printf("The node needs the key that was current when the backup was made")
	if c.Fingerprint != "" {
		a.printf(", with fingerprint %s", c.Fingerprint)
	}
	a.printf(".\n")
	if c.NeedsSnapstore {
		a.printf("Its snapshot is encrypted, so the node needs snapstore with that key: raft's own snapshot store\n" +
			"cannot read it, even if the old node used that. To stay with raft's, see \"lowtide export --help\".\n")
	}
	a.printStillPlain(c.Encryption)
}
