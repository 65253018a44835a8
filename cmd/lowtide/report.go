package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"text/template"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// Keys, votes, names, entries and even file names are other people's bytes. None
// reaches the terminal raw: each is quoted, and what is printed is escaped again.

// report writes r as JSON if that was asked for, and otherwise through its template.
func (a *app) report(layout string, r any) error {
	if a.json {
		return a.printJSON(r)
	}
	text, err := a.render(layout, r)
	if err != nil {
		return err
	}
	return a.print([]byte(text))
}

// render runs a template. These are laid out as their reports are, under two rules. A line
// that its conditions leave empty is dropped, and \t ends a column of a table.
func (a *app) render(layout string, r any) (string, error) {
	const blank = "\v\n" // stands for a line that is meant to be empty
	layout = strings.NewReplacer("\n\n", "\n"+blank, `\t`, `{{"\t"}}`).Replace(layout + "\n" + sharedText)
	parsed, err := template.New("report").Funcs(template.FuncMap{
		"name": nameOf, "word": shellWord, "size": offline.ByteSize, "free": freeSize,
		"count": count, "members": join[server], "command": a.commandLine,
	}).Parse(layout)
	if err != nil {
		return "", err
	}
	var raw, text strings.Builder
	if err := parsed.Execute(&raw, r); err != nil {
		return "", err
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for line := range strings.Lines(raw.String()) {
		if line == blank {
			fmt.Fprintln(table)
		} else if strings.Trim(line, " \n") != "" {
			fmt.Fprint(table, escape(line, "\t\n", goEscape))
		}
	}
	err = table.Flush()
	return text.String(), err
}

func (a *app) printJSON(value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return a.print([]byte(escape(string(text), "\n", jsonEscape) + "\n"))
}

// print writes text that has been escaped.
func (a *app) print(text []byte) error {
	a.bar.clear()
	_, err := a.out.Write(text)
	return err
}

// warn writes a line to standard error, after what the report has so far.
func (a *app) warn(format string, args ...any) {
	a.bar.clear()
	_ = a.out.Flush() // sticky, and main checks it
	fmt.Fprintln(os.Stderr, "lowtide:", escape(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n", goEscape))
}

// escape has spell replace each character that a terminal may act on, but for those allowed.
// Beyond what encoding/json escapes, that is DEL, the C1 controls and the marks that reorder text.
func escape(text, allowed string, spell func(string) string) string {
	var escaped []byte
	done := 0
	for i, r := range text {
		if ' ' <= r && r <= '~' || r != utf8.RuneError && strconv.IsPrint(r) || strings.ContainsRune(allowed, r) {
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		escaped = append(escaped, text[done:i]+spell(text[i:i+size])...)
		done = i + size
	}
	return string(escaped) + text[done:]
}

func goEscape(character string) string { return strings.Trim(strconv.Quote(character), `"`) }

func jsonEscape(character string) (spelled string) {
	for _, unit := range utf16.Encode([]rune(character)) {
		spelled += fmt.Sprintf(`\u%04x`, unit)
	}
	return spelled
}

// name is a stored name, which may be any bytes.
type name string

// String quotes the name unless it is one plain word.
func (n name) String() string {
	quoted := strconv.Quote(string(n))
	if n == "" || len(quoted) != len(n)+2 || strings.Contains(quoted, " ") {
		return quoted
	}
	return string(n)
}

// MarshalText writes as \xNN the bytes that JSON cannot carry.
func (n name) MarshalText() ([]byte, error) { //nolint:unparam // encoding.TextMarshaler
	return []byte(escape(string(n), "", func(character string) string {
		if utf8.ValidString(character) {
			return character
		}
		return goEscape(character)
	})), nil
}

// each converts the items of a list. Its result is never nil, so JSON shows no item as [].
func each[From, To any](list []From, convert func(From) To) []To {
	converted := []To{}
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func nameOf(text string) name { return name(text) }

// join lists items with commas between.
func join[T fmt.Stringer](list []T) string { return strings.Join(each(list, T.String), ", ") }

// shellWord returns s as one word of a command to paste.
func shellWord(s string) string { return errs.ShellWord(s) }

// freeSize words free space, which is -1 where a file system keeps no count.
func freeSize(n int64) string {
	if n < 0 {
		return "an unknown amount"
	}
	return offline.ByteSize(n)
}

// count words a number of any integer type.
func count(n any, one, many string) string {
	if fmt.Sprint(n) == "1" {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// entries is a range of indexes, or nil for none.
type entries offline.Range

func entriesOf(r offline.Range) *entries { return (*entries)(&r) }

func (e *entries) String() string {
	switch {
	case e == nil:
		return "no entry"
	case e.Last == offline.Unknown:
		return fmt.Sprintf("any entries from %d on", e.First)
	case e.Last == e.First:
		return fmt.Sprintf("entry %d", e.First)
	}
	return fmt.Sprintf("entries %d-%d", e.First, e.Last)
}

// MarshalJSON gives null for an end that is not known.
func (e *entries) MarshalJSON() ([]byte, error) { //nolint:unparam // json.Marshaler
	if e.Last == offline.Unknown {
		return fmt.Appendf(nil, `{"first":%d,"last":null}`, e.First), nil
	}
	return fmt.Appendf(nil, `{"first":%d,"last":%d}`, e.First, e.Last), nil
}

// server is a member of the cluster.
type server struct {
	ID       name   `json:"id"`
	Address  name   `json:"address"`
	Suffrage string `json:"suffrage"`
}

func serverOf(s raft.Server) server {
	return server{name(s.ID), name(s.Address), strings.ToLower(s.Suffrage.String())}
}

func (s server) String() string { return fmt.Sprintf("%s at %s (%s)", s.ID, s.Address, s.Suffrage) }
