package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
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

const dumpHeader = "     INDEX   TERM  TYPE           STORED                  BYTES\n"

func (a *app) dump(ctx context.Context) error {
	l := offline.Listing{
		Files: a.files, Within: a.within, Selects: a.selects, Until: a.until,
		Follow: a.follow, Idle: a.out.Flush, Decrypt: a.data, Keys: a.keys,
	}
	if a.given("tail") {
		l.Tail = &a.tail
	}
	l.Deleted = func(lost offline.Range) { a.warn("the node deleted %s before dump got there", &lost) }
	l.Replaced = func(from uint64) {
		a.warn("the node has dropped the entries from %d on: what takes their place is listed again", from)
	}
	appendEntry, header := appendText, dumpHeader // until it is printed
	if a.json {
		appendEntry, header = appendJSON, ""
	}
	var line []byte
	l.Show = func(entry offline.Entry, size int) error {
		line = appendEntry(append(line[:0], header...), entry, size, a.data)
		header = ""
		return a.print(line)
	}
	log, err := l.Run(ctx)
	switch {
	case a.follow && errors.Is(err, context.Canceled): // the normal way to stop following
		return nil
	case err != nil:
		return err
	case header != "":
		a.warn("no entry in that range")
	}
	return a.warnOfDamage(log)
}

// A log has millions of entries, so their lines are appended piece by piece: a template, fmt or
// encoding/json would take longer than all the rest.

func appendText(line []byte, entry offline.Entry, size int, data bool) []byte {
	stored := "-"
	if !entry.Stored.IsZero() {
		stored = timeText(entry.Stored)
	}
	line = appendColumn(line, strconv.FormatUint(entry.Index, 10), 10)
	line = appendColumn(append(line, "  "...), strconv.FormatUint(entry.Term, 10), 5)
	line = appendColumn(append(line, "  "...), shortType(offline.TypeName(entry.Type)), -13)
	line = appendColumn(append(line, "  "...), stored, -20)
	line = appendColumn(append(line, "  "...), strconv.Itoa(size), 7)
	if entry.Doubtful {
		line = append(line, "  (in doubt)"...)
	}
	if data && entry.Data != nil {
		line = strconv.AppendQuote(append(line, "  "...), string(entry.Data))
	}
	if data && entry.Extensions != nil {
		line = strconv.AppendQuote(append(line, "  extensions "...), string(entry.Extensions))
	}
	members, _ := confdb.Membership(entry.Log)
	for _, s := range members.Servers {
		line = fmt.Appendf(line, "\n%21s%s", "", offline.Servers{s})
	}
	return append(line, '\n')
}

// appendColumn pads text as %*s does: on the right if width is negative.
func appendColumn(line []byte, text string, width int) []byte {
	const spaces = "                    "
	line = append(line, spaces[:max(0, width-len(text))]...)
	line = append(line, text...)
	return append(line, spaces[:max(0, -width-len(text))]...)
}

func appendJSON(line []byte, entry offline.Entry, size int, data bool) []byte {
	line = strconv.AppendUint(append(line, `{"index":`...), entry.Index, 10)
	line = strconv.AppendUint(append(line, `,"term":`...), entry.Term, 10)
	line = append(line, `,"type":"`+offline.TypeName(entry.Type)+`"`...)
	if !entry.Stored.IsZero() {
		line = entry.Stored.UTC().AppendFormat(append(line, `,"stored_at":"`...), time.RFC3339Nano)
		line = append(line, '"')
	}
	if !entry.AppendedAt.IsZero() {
		line = entry.AppendedAt.UTC().AppendFormat(append(line, `,"appended_at":"`...), time.RFC3339Nano)
		line = append(line, '"')
	}
	line = strconv.AppendInt(append(line, `,"bytes":`...), int64(size), 10)
	if entry.Doubtful {
		line = append(line, `,"doubtful":true`...)
	}
	if members, ok := confdb.Membership(entry.Log); ok {
		servers, _ := json.Marshal(offline.Servers(members.Servers)) // text never fails
		line = append(line, `,"servers":`+escape(string(servers), "", jsonEscape)...)
	}
	if data && entry.Data != nil {
		line = base64.StdEncoding.AppendEncode(append(line, `,"data":"`...), entry.Data)
		line = append(line, '"')
	}
	if data && entry.Extensions != nil {
		line = base64.StdEncoding.AppendEncode(append(line, `,"extensions":"`...), entry.Extensions)
		line = append(line, '"')
	}
	return append(line, "}\n"...)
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
