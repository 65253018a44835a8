package service

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func checkFlag[T ~int64 | ~uint64](t *testing.T, flag func(*T) quantity[T], accepted map[string]T, refused ...string) {
	t.Helper()
	for text, want := range accepted {
		got := T(1)
		assert.NoError(t, flag(&got).Set(text), text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range append(refused, "", "x", "-1", "1.5", "1,000", "1 000", "1e999999999") {
		assert.Error(t, flag(new(T)).Set(text), text)
	}
}

func TestFlagsTakeNumbersWithUnits(t *testing.T) {
	checkFlag(t, count, map[string]uint64{"0": 0, "010": 10, "1e6": 1e6, "18446744073709551615": 1<<64 - 1}, "5k", "1e20")
	checkFlag(t, size, map[string]int64{"4096": 4096, "2g": 2 << 30, "2GB": 2e9, "1.5 GiB": 3 << 29}, "GiB", "1e", "9999999TiB")
	checkFlag(t, duration, map[string]time.Duration{
		"0": 0, "0.05s": 50 * time.Millisecond, "1d12h": 36 * time.Hour, "1w": 7 * 24 * time.Hour,
	}, "7", "1M", "1h30", "106752d")
}
