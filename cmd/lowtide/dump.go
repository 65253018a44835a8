package main

import (
	"cmp"
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/offline"
)

// dumped is one entry. Times are text, since AppendedAt may be in any year.
type dumped struct {
	Index      uint64  `json:"index"`
	Term       uint64  `json:"term"`
	Type       string  `json:"type"`
	StoredAt   string  `json:"stored_at,omitempty"`
	AppendedAt string  `json:"appended_at,omitempty"`
	Bytes      int     `json:"bytes"`
	Doubtful   bool    `json:"doubtful,omitempty"`
	Servers    servers `json:"servers,omitzero"`
	Data       []byte  `json:"data,omitzero"`
	Extensions []byte  `json:"extensions,omitzero"`
}

const dumpColumns = "%10v  %5v  %-13v  %-20v  %7v"

// dumpFlags say which entries dump lists, and how.
type dumpFlags struct {
	selection
	tail         *uint64 // nil for all
	follow, data bool
}

func (a *app) dump() *cobra.Command {
	var flags dumpFlags
	var tail uint64
	var key keyFile
	cmd := a.command("dump PATH", "List entries, with membership decoded",
		`List entries, with membership decoded. Stored bytes are escaped. With --json there
is one object on each line, and data is in base64. In an encrypted store, --data
needs --key-file. PATH may also be a raft-boltdb file or a backup.

A TIME is one such as 2026-03-01T14:00:00Z, in UTC if it has no zone, or how long
ago, such as 90m. It is compared with the time at which this node stored the entry.`,
		func(ctx context.Context, args []string) error {
			keys, err := key.read()
			if err != nil {
				return err
			}
			l := listing{app: a, path: args[0], keys: keys, dumpFlags: flags}
			return key.explain(l.run(ctx))
		})
	flags.addFlags(cmd)
	cmd.Flags().Var(countFlag(&tail), "tail", "list only the last `N` of the entries that the other flags select")
	cmd.Flags().BoolVarP(&flags.follow, "follow", "f", false, "go on listing what a running node stores, until interrupted")
	cmd.Flags().BoolVar(&flags.data, "data", false, "show each entry's data and extensions")
	key.addFlag(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.Flags().Changed("tail") {
			flags.tail = &tail
		}
		return flags.check(cmd)
	}
	return cmd
}

func dumpedOf(entry offline.Entry, size int, data bool, layout string) dumped {
	d := dumped{
		Index: entry.Index, Term: entry.Term, Type: typeName(entry.Type), Bytes: size, Doubtful: entry.Doubtful,
	}
	if !entry.Stored.IsZero() {
		d.StoredAt = entry.Stored.UTC().Format(layout)
	}
	if !entry.AppendedAt.IsZero() {
		d.AppendedAt = entry.AppendedAt.UTC().Format(layout)
	}
	if c, ok := confdb.Membership(entry.Log); ok {
		d.Servers = serversOf(c.Servers)
	}
	if data {
		d.Data, d.Extensions = entry.Data, entry.Extensions
	}
	return d
}

func (a *app) printEntry(d dumped) {
	a.printf(dumpColumns, d.Index, d.Term, shortType(d.Type), cmp.Or(d.StoredAt, "-"), d.Bytes)
	if d.Doubtful {
		a.printf("  (in doubt)")
	}
	if d.Data != nil {
		a.printf("  %s", strconv.Quote(string(d.Data)))
	}
	if d.Extensions != nil {
		a.printf("  extensions %s", strconv.Quote(string(d.Extensions)))
	}
	a.printf("\n")
	for _, s := range d.Servers {
		a.printf("%21s%s\n", "", servers{s})
	}
}
