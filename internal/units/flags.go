package units

import (
	"fmt"
	"time"
)

// Flag is a flag's value, for the Var method of package flag or pflag. The variable's
// value at that call is the default.
type Flag[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

// Count returns a flag that ParseCount reads into n.
func Count(n *uint64) *Flag[uint64] { return &Flag[uint64]{n, "count", ParseCount} }

// Time returns a flag that ParseTime reads into t.
func Time(t *time.Time) *Flag[time.Time] {
	return &Flag[time.Time]{t, "time", func(text string) (time.Time, error) { return ParseTime(text, time.Now()) }}
}

// Set leaves the variable alone after an error.
func (f *Flag[T]) Set(text string) error {
	value, err := f.parse(text)
	if err == nil {
		*f.target = value
	}
	return err
}

// String is empty for the zero value, so that help shows no default for it.
func (f *Flag[T]) String() string {
	var zero T
	if f.target == nil || *f.target == zero {
		return ""
	}
	return fmt.Sprint(*f.target)
}

// Type names the value in help.
func (f *Flag[T]) Type() string { return f.kind }
