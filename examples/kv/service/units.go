package service

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// quantity is a flag that takes numbers with units, such as 1.5GiB, 1d12h or 1e6.
type quantity[T ~int64 | ~uint64] struct {
	target        *T
	kind, example string
	unit          func(name string) int64 // zero if there is no such unit
}

func count(n *uint64) quantity[uint64] {
	return quantity[uint64]{n, "count", "5000 or 1e6", func(name string) int64 { return countUnits[name] }}
}

func size(n *int64) quantity[int64] {
	return quantity[int64]{n, "size", "64KiB, 1.5GiB or 2GB", sizeUnit}
}

// sizeUnit takes a bare k, m, g or t for a power of two.
func sizeUnit(name string) int64 {
	if len(name) == 1 && strings.ContainsAny(name, "kmgtKMGT") {
		name += "i"
	}
	bytes, err := humanize.ParseBytes("1" + name)
	if err != nil || bytes > humanize.TiByte {
		return 0
	}
	return int64(bytes)
}

func duration(d *time.Duration) quantity[time.Duration] {
	unit := func(name string) int64 { return int64(durationUnits[name]) }
	return quantity[time.Duration]{d, "duration", "500ms, 1h30m or 7d", unit}
}

var (
	// term is a number and its unit, which only the last term may lack.
	term = regexp.MustCompile(`^(\d+(?:\.\d+)?(?:[eE]\d{1,2})?) *(\pL+|$)`)

	countUnits    = map[string]int64{"": 1}
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour, "w": 7 * 24 * time.Hour,
	}
)

func (q quantity[T]) Set(text string) error {
	malformed := fmt.Errorf("want a %s, such as %s", q.kind, q.example)
	switch text {
	case "":
		return malformed
	case "0": // needs no unit
		text = ""
	}
	sum := new(big.Rat)
	for rest := text; rest != ""; {
		match := term.FindStringSubmatch(rest)
		if match == nil {
			return malformed
		}
		number, _ := new(big.Rat).SetString(match[1]) // it takes every match
		unit := q.unit(match[2])
		if unit == 0 || unit == 1 && !number.IsInt() {
			return malformed
		}
		sum.Add(sum, number.Mul(number, big.NewRat(unit, 1)))
		rest = rest[len(match[0]):]
	}
	whole := new(big.Int).Quo(sum.Num(), sum.Denom())
	if !whole.IsUint64() || T(whole.Uint64()) < 0 {
		return errors.New("it is too large")
	}
	*q.target = T(whole.Uint64())
	return nil
}

// String is empty for zero, so that help shows no default for it.
func (q quantity[T]) String() string {
	if *q.target == 0 {
		return ""
	}
	return fmt.Sprint(*q.target)
}

func (q quantity[T]) Type() string { return q.kind }
