package main

import (
	"errors"
	"fmt"
	"time"
)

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
