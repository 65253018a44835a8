package main

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lowtide/lowtide/internal/offline"
)

// This file reads the values that people type after a flag.

// parseCount reads a whole number such as 5000, 1_000_000 or 1e6. Leading zeros do not
// make it octal: another base needs its prefix, 0x, 0o or 0b.
func parseCount(text string) (uint64, error) {
	n, ok := new(big.Rat).SetString(strings.TrimSpace(text))
	if !ok || strings.Contains(text, "/") || !n.IsInt() || !n.Num().IsUint64() {
		return 0, errors.New("want a whole number that fits 64 bits, such as 5000 or 1e6")
	}
	return n.Num().Uint64(), nil
}

// parseAge reads what time.ParseDuration does, and also days (d) of 24 hours, weeks (w), and
// a space beside a unit. Case matters, so that nobody's 1M of a month becomes a minute.
func parseAge(text string) (time.Duration, error) {
	part := regexp.MustCompile(`([\d.]+) *([a-z]+) *`)
	return time.ParseDuration(part.ReplaceAllStringFunc(text, func(found string) string {
		match := part.FindStringSubmatch(found)
		n, err := strconv.ParseFloat(match[1], 64)
		hours := map[string]float64{"d": 24, "w": 7 * 24}[match[2]]
		if err != nil || hours == 0 {
			return match[1] + match[2]
		}
		return strconv.FormatFloat(n*hours, 'f', -1, 64) + "h"
	}))
}

// parseTime reads a time in the form of RFC 3339, or how long ago. A space may stand for
// the T, and the seconds or the whole time of day may be left out. A time without a zone
// is in UTC, as are those that the tools print.
func parseTime(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	if age, err := parseAge(text); err == nil {
		return time.Now().Add(-age.Abs()), nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	layouts := []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("want a time, such as 2026-03-01T14:00:00Z or 2026-03-01, or how long ago, such as 90m")
}

// parsePath refuses the empty path, which an unset variable in a script gives.
func parsePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("the path is empty")
	}
	return text, nil
}

func parseTimeFormat(text string) (string, error) {
	format := text
	if format != "" && format != offline.OldTimes && format != offline.NewTimes {
		return "", errors.New("it must be old or new")
	}
	return format, nil
}
