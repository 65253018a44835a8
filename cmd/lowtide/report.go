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
	layout = strings.NewReplacer("\n\n", "\n"+blank, `\t`, `{{"\t"}}`).Replace(layout + "\n")
	parsed, err := template.New("report").Funcs(template.FuncMap{
		"name": func(text any) name { return name(fmt.Sprint(text)) },
		"word": shellWord, "size": offline.ByteSize, "free": freeSize,
		"count": count, "given": a.given, "costs": costs, "effect": effectOf, "command": a.commandLine,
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

// name is other people's text, which prints in quotes unless it is one plain word.
type name = offline.Name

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
