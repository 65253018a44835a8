package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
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
			return key.explain(a.runDump(ctx, args[0], keys, flags))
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

func (a *app) runDump(ctx context.Context, path string, keys lowtide.KeyWrapper, flags dumpFlags) error {
	l := offline.Listing{
		Files: a.files(path, ""), Within: flags.within, Selects: flags.has, Until: flags.until, Tail: flags.tail,
		Follow: flags.follow, Idle: a.out.Flush, Decrypt: flags.data, Keys: keys,
	}
	l.Deleted = func(lost offline.Range) { a.warn("the node deleted %s before dump got there", entriesOf(&lost)) }
	l.Replaced = func(from uint64) {
		a.warn("the node has dropped the entries from %d on: what takes their place is listed again", from)
	}
	listed := false
	l.Show = func(entry offline.Entry, size int) error {
		if a.json {
			return a.printJSON(dumpedOf(entry, size, flags.data, time.RFC3339Nano), "")
		}
		if !listed {
			a.printf(dumpColumns+"\n", "INDEX", "TERM", "TYPE", "STORED", "BYTES")
			listed = true
		}
		a.printEntry(dumpedOf(entry, size, flags.data, time.RFC3339))
		_, err := a.out.Write(nil) // sticky
		return err
	}
	log, err := l.Run(ctx)
	switch {
	case flags.follow && errors.Is(err, context.Canceled): // the normal way to stop following
		return nil
	case err != nil:
		return err
	case !listed && !a.json:
		a.warn("no entry in that range")
	}
	return a.warnOfDamage(log)
}

func dumpedOf(entry offline.Entry, size int, data bool, layout string) dumped {
	d := dumped{
		Index: entry.Index, Term: entry.Term, Type: offline.TypeName(entry.Type), Bytes: size, Doubtful: entry.Doubtful,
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
