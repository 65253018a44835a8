package main

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file reads the counts, durations and times that people type. Every
// flag that takes one goes through here, so all of them accept the same forms.

// decimal matches 12, 1_000, 1.5 and 1e6. The exponent is short, since a long one
// would take all memory to work out.
const decimal = `(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e\+?\d{1,2})?`

var (
	countPattern    = regexp.MustCompile(`^\+?(` + decimal + `)$`)
	prefixedPattern = regexp.MustCompile(`^0[xob]`)
	durationPattern = regexp.MustCompile(`^(` + decimal + `)\s*(ns|us|µs|μs|ms|s|m|h|d|w)\s*`)

	errCount    = errors.New("want a whole number, such as 5000 or 1e6")
	errDuration = errors.New("want a duration, such as 500ms, 90s, 1h30m or 7d")
	errTime     = errors.New("want a time, such as 2026-03-01T14:00:00Z or 2026-03-01, or how long ago, such as 90m")
	errTooLarge = errors.New("it is too large")
)

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour, "w": 7 * 24 * time.Hour,
}

// parseCount reads a whole number such as 5000, 1_000_000 or 1e6. Leading zeros do not
// make it octal: another base needs its prefix, 0x, 0o or 0b.
func parseCount(text string) (uint64, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if prefixedPattern.MatchString(text) {
		n, err := strconv.ParseUint(text, 0, 64)
		if err != nil {
			return 0, errCount
		}
		return n, nil
	}
	match := countPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, errCount
	}
	n := product(match[1], 1)
	if !n.IsInt() {
		return 0, errCount
	}
	return floor(n, math.MaxUint64)
}

// parseDuration reads what time.ParseDuration does, and also days (d) of 24 hours and
// weeks (w). Case matters, so that nobody's 1M of a month becomes a minute.
func parseDuration(text string) (time.Duration, error) {
	text, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	if !negative {
		text = strings.TrimPrefix(text, "+")
	}
	if text == "0" {
		return 0, nil
	}
	sum := new(big.Rat)
	for more := true; more; more = text != "" {
		match := durationPattern.FindStringSubmatch(text)
		if match == nil {
			return 0, errDuration
		}
		sum.Add(sum, product(match[1], int64(durationUnits[match[2]])))
		text = text[len(match[0]):]
	}
	n, err := floor(sum, math.MaxInt64)
	if negative {
		return -time.Duration(n), err
	}
	return time.Duration(n), err
}

// parseTime reads a time in the form of RFC 3339, or a duration, which means that long
// before now. A space may stand for the T, and the seconds or the whole time of day may
// be left out. A time without a zone is in UTC, as are those that the tools print.
func parseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := parseDuration(text); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04",
		time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errTime
}

// product multiplies a match of decimal by unit, exactly.
func product(number string, unit int64) *big.Rat {
	n, _ := new(big.Rat).SetString(strings.ReplaceAll(number, "_", "")) // it takes every match, in base 10
	return n.Mul(n, big.NewRat(unit, 1))
}

func floor(n *big.Rat, limit uint64) (uint64, error) {
	whole := new(big.Int).Quo(n.Num(), n.Denom())
	if !whole.IsUint64() || whole.Uint64() > limit {
		return 0, errTooLarge
	}
	return whole.Uint64(), nil
}

// parsedFlag is a flag's value, for the Var method of package flag or pflag. The variable's
// value at that call is the default.
type parsedFlag[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

// countFlag returns a flag that parseCount reads into n.
func countFlag(n *uint64) *parsedFlag[uint64] { return &parsedFlag[uint64]{n, "count", parseCount} }

// timeFlag returns a flag that parseTime reads into t.
func timeFlag(t *time.Time) *parsedFlag[time.Time] {
	return &parsedFlag[time.Time]{t, "time", func(text string) (time.Time, error) { return parseTime(text, time.Now()) }}
}

// pathFlag returns a flag that refuses the empty path, which an unset variable in a script gives.
func pathFlag(path *string) *parsedFlag[string] {
	return &parsedFlag[string]{path, "string", func(text string) (string, error) {
		if text == "" {
			return "", errors.New("the path is empty")
		}
		return text, nil
	}}
}

// Set leaves the variable alone after an error.
func (f *parsedFlag[T]) Set(text string) error {
	value, err := f.parse(text)
	if err == nil {
		*f.target = value
	}
	return err
}

// String is empty for the zero value, so that help shows no default for it.
func (f *parsedFlag[T]) String() string {
	var zero T
	if f.target == nil || *f.target == zero {
		return ""
	}
	return fmt.Sprint(*f.target)
}

// Type names the value in help.
func (f *parsedFlag[T]) Type() string { return f.kind }
