package main

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkParse[T any](t *testing.T, parse func(string) (T, error), accepted map[string]T, refused ...string) {
	t.Helper()
	for text, want := range accepted {
		got, err := parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range append(refused, "", " ", "x", ".", "1e999999999", "1,000", "4/2", "NaN", "1__0") {
		_, err := parse(text)
		assert.Error(t, err, text)
	}
}

func TestCountsAreDecimalAndExact(t *testing.T) {
	checkParse(t, parseCount, map[string]uint64{
		"0": 0, "0144200": 144200, "089": 89, "010e1": 100, "1e6": 1e6, "1.5E6": 15e5, "1e+06": 1e6, "1_000": 1000, "  7  ": 7, "+7": 7, "7.": 7,
		"0x10": 16, "0o17": 15, "0b11": 3, "18446744073709551615": math.MaxUint64, "9.007199254740993e15": 1<<53 + 1,
	}, "-1", "1.5", "1e-1", "18446744073709551616", "1e20", "0x", "5k")
}

func TestDurations(t *testing.T) {
	const day = 24 * time.Hour
	accepted := map[string]time.Duration{"7d": 7 * day, "1.5d": 36 * time.Hour, "2w": 14 * day, "1d 12h": 36 * time.Hour, "7 d": 7 * day}
	for _, text := range []string{"0", "-0", "+5s", "-1.5h", "1h30m", "1m1ms", ".5s", "5.s", "3µs", "3us", "1.5ns", "2562047h47m16.854775807s"} {
		var err error
		accepted[text], err = time.ParseDuration(text)
		require.NoError(t, err)
	}
	checkParse(t, parseAge, accepted, "7", "d", "1M", "1mo", "1y", "1h30", "1 2h", "1..d", "1e3d", "--1s", "106752d")
}

func TestTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 3, 1, 14, 0, 0, 0, time.UTC)))
		age := func(text string) (time.Duration, error) {
			at, err := parseTime(text)
			return time.Since(at), err
		}
		checkParse(t, age, map[string]time.Duration{
			"2026-03-01T14:00:00Z": 0, "2026-03-01t13:59:59.5z": time.Second / 2, "2026-03-01 14:00:00+01:00": time.Hour, "2026-03-01T14:00+01:00": time.Hour,
			"2026-03-01 13:00:00": time.Hour, "2026-03-01 13:30": 30 * time.Minute, "2026-03-01": 14 * time.Hour, "90m": 90 * time.Minute, "-1d": 24 * time.Hour,
		}, "14:00", "2026-02-30", "1772373600")
	})
}
