package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// Keys, votes, names, entries and even file names are other people's bytes. None
// reaches the terminal raw: each is quoted, and what is printed is escaped again.

// printf writes to the report.
func (a *app) printf(format string, args ...any) {
	a.bar.clear()
	a.out.WriteString(escape(fmt.Sprintf(format, args...))) //nolint:errcheck // sticky, and run checks Flush
}

// warn writes a line to standard error, after what the report has so far.
func (a *app) warn(format string, args ...any) {
	a.bar.clear()
	_ = a.out.Flush() // sticky, and run checks it
	fmt.Fprintln(os.Stderr, "lowtide:", escape(strings.TrimRight(fmt.Sprintf(format, args...), "\n")))
}

// table writes rows as aligned columns.
func (a *app) table(indent string, rows [][]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, indent+strings.Join(row, "\t"))
	}
	_ = w.Flush() // a strings.Builder does not fail
	for line := range strings.Lines(text.String()) {
		a.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}

// report writes value as JSON if that was asked for, and otherwise calls text.
func (a *app) report(value any, text func()) error {
	if !a.json {
		text()
		return nil
	}
	return a.printJSON(value, "  ")
}

// printJSON also escapes what encoding/json leaves and a terminal may act on: DEL,
// the C1 controls and the marks that reorder text.
func (a *app) printJSON(value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	a.bar.clear()
	for _, r := range text.String() {
		if r == '\n' || strconv.IsPrint(r) {
			a.out.WriteRune(r) //nolint:errcheck // sticky, and checked below
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(a.out, `\u%04x`, unit)
		}
	}
	_, err := a.out.Write(nil)
	return err
}

// escape replaces all but printable characters and line ends with Go's escapes.
func escape(s string) string {
	return escapeUnless(s, func(r rune) bool { return r == '\n' || strconv.IsPrint(r) })
}

func escapeUnless(s string, keep func(rune) bool) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if keep(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// name is a stored name, which may be any bytes.
type name string

// String quotes the name unless it is one plain word.
func (n name) String() string {
	if quoted := strconv.Quote(string(n)); n == "" || len(quoted) != len(n)+2 || strings.Contains(quoted, " ") {
		return quoted
	}
	return string(n)
}

// MarshalText writes as \xNN the bytes that JSON cannot carry.
func (n name) MarshalText() ([]byte, error) { //nolint:unparam // encoding.TextMarshaler
	return []byte(escapeUnless(string(n), func(rune) bool { return true })), nil
}

// shellWord returns s as one word of a command to paste.
func shellWord(s string) string { return errs.ShellWord(s) }

// freeSize is byteSize for free space, which is -1 where a file system keeps no count.
func freeSize(n int64) string {
	if n < 0 {
		return "an unknown amount"
	}
	return byteSize(n)
}

func count[N int | uint64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// entries is a range of indexes. Last is nil if the end of the log is unknown.
type entries struct {
	First uint64  `json:"first"`
	Last  *uint64 `json:"last"`
}

func entriesOf(r *offline.Range) *entries {
	switch {
	case r == nil:
		return nil
	case r.Last == offline.Unknown:
		return &entries{First: r.First}
	}
	return &entries{First: r.First, Last: &r.Last}
}

func (e *entries) String() string {
	switch {
	case e == nil:
		return "no entry"
	case e.Last == nil:
		return fmt.Sprintf("any entries from %d on", e.First)
	case *e.Last == e.First:
		return fmt.Sprintf("entry %d", e.First)
	}
	return fmt.Sprintf("entries %d-%d", e.First, *e.Last)
}

// server is a member of the cluster.
type server struct {
	ID       name   `json:"id"`
	Address  name   `json:"address"`
	Suffrage string `json:"suffrage"`
}

type servers []server

func serversOf(members []raft.Server) servers {
	list := servers{}
	for _, m := range members {
		list = append(list, server{ID: name(m.ID), Address: name(m.Address),
			Suffrage: strings.ToLower(m.Suffrage.String())})
	}
	return list
}

func (list servers) String() string {
	var parts []string
	for _, s := range list {
		parts = append(parts, fmt.Sprintf("%s at %s (%s)", s.ID, s.Address, s.Suffrage))
	}
	return strings.Join(parts, ", ")
}

func byteSize(n int64) string { return offline.ByteSize(n) }
