package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/offline"
)

var dumpCommand = command{
	use: "dump PATH", flags: "from to since until type tail follow data key-file", run: (*app).dump,
	short: "List entries, with membership decoded",
	long: `List entries, with membership decoded. Stored bytes are escaped. With --json there
is one object on each line, and data is in base64. In an encrypted store, --data
needs --key-file. PATH may also be a raft-boltdb file or a backup.

A TIME is one such as 2026-03-01T14:00:00Z, in UTC if it has no zone, or how long
ago, such as 90m. It is compared with the time at which this node stored the entry.`,
}

// dumped is one entry. Times are text, since AppendedAt may be in any year.
type dumped struct {
	Index      uint64   `json:"index"`
	Term       uint64   `json:"term"`
	Type       string   `json:"type"`
	StoredAt   string   `json:"stored_at,omitempty"`
	AppendedAt string   `json:"appended_at,omitempty"`
	Bytes      int      `json:"bytes"`
	Doubtful   bool     `json:"doubtful,omitempty"`
	Servers    []server `json:"servers,omitzero"`
	Data       []byte   `json:"data,omitzero"`
	Extensions []byte   `json:"extensions,omitzero"`
}

const dumpColumns = "%10v  %5v  %-13v  %-20v  %7v"

func (a *app) dump(ctx context.Context) error {
	l := offline.Listing{
		Files: a.files, Within: a.within, Selects: a.selects, Until: a.until,
		Follow: a.follow, Idle: a.out.Flush, Decrypt: a.data, Keys: a.keys,
	}
	if a.given("tail") {
		l.Tail = &a.tail
	}
	l.Deleted = func(lost offline.Range) { a.warn("the node deleted %s before dump got there", entriesOf(lost)) }
	l.Replaced = func(from uint64) {
		a.warn("the node has dropped the entries from %d on: what takes their place is listed again", from)
	}
	header := fmt.Sprintf(dumpColumns+"\n", "INDEX", "TERM", "TYPE", "STORED", "BYTES") // until it is printed
	l.Show = func(entry offline.Entry, size int) error {
		if a.json {
			line, err := json.Marshal(a.dumpedOf(entry, size, time.RFC3339Nano))
			return cmp.Or(err, a.print(escape(string(line), "", jsonEscape)+"\n"))
		}
		text := header + a.dumpedOf(entry, size, time.RFC3339).text()
		header = ""
		return a.print(text)
	}
	log, err := l.Run(ctx)
	switch {
	case a.follow && errors.Is(err, context.Canceled): // the normal way to stop following
		return nil
	case err != nil:
		return err
	case header != "" && !a.json:
		a.warn("no entry in that range")
	}
	return a.warnOfDamage(log)
}

func (o *options) dumpedOf(entry offline.Entry, size int, layout string) dumped {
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
		d.Servers = each(c.Servers, serverOf)
	}
	if o.data {
		d.Data, d.Extensions = entry.Data, entry.Extensions
	}
	return d
}

func (d dumped) text() string {
	text := fmt.Sprintf(dumpColumns, d.Index, d.Term, shortType(d.Type), cmp.Or(d.StoredAt, "-"), d.Bytes)
	if d.Doubtful {
		text += "  (in doubt)"
	}
	if d.Data != nil {
		text += fmt.Sprintf("  %q", d.Data)
	}
	if d.Extensions != nil {
		text += fmt.Sprintf("  extensions %q", d.Extensions)
	}
	for _, s := range d.Servers {
		text += fmt.Sprintf("\n%21s%s", "", s)
	}
	return text + "\n"
}

// selects reports whether an entry within the indexes is to be listed. All bounds are inclusive.
// An entry that has no time, as in an old bolt file, counts as older than any time.
func (o *options) selects(entry offline.Entry) bool {
	return (o.since.IsZero() || !entry.Stored.Before(o.since)) &&
		(o.until.IsZero() || !entry.Stored.After(o.until)) &&
		(o.types == nil || slices.Contains(o.types, shortType(offline.TypeName(entry.Type))))
}

var typeNames = []string{"command", "noop", "addpeer", "removepeer", "barrier", "configuration"}

// shortType cuts the names of the types of raft's older protocols to fit a column.
func shortType(name string) string { return strings.TrimSuffix(name, "deprecated") }

// addTypes reads --type, which also takes the names of raft's constants.
func (o *options) addTypes(list string) error {
	for given := range strings.SplitSeq(strings.ToLower(list), ",") {
		short := shortType(strings.TrimPrefix(strings.TrimSpace(given), "log"))
		if !slices.Contains(typeNames, short) {
			return fmt.Errorf("%s is not among %s", name(given), strings.Join(typeNames, ", "))
		}
		o.types = append(o.types, short)
	}
	return nil
}
