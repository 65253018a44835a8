package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

// diff and hash take the same parts of an entry: its index, term, type, data and extensions.
// They leave out the times, which differ between nodes and between releases of raft. Every
// store seals with a key of its own, so the data of an encrypted one must be opened.

// compareFlags are the flags that the two share.
type compareFlags struct {
	indexFlags
	noData bool
}

func (f *compareFlags) addFlags(cmd *cobra.Command) {
	f.indexFlags.addFlags(cmd)
	cmd.Flags().BoolVar(&f.noData, "no-data", false, "take only each entry's index, term, type and size, which needs no key")
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.check(cmd) }
}

// compared is the part of an entry that counts.
type compared struct {
	Index uint64 `json:"-"`
	Term  uint64 `json:"term"`
	Type  string `json:"type"`
	Bytes int    `json:"bytes"`

	kind             uint8
	data, extensions []byte // nil with --no-data
}

// walk visits the entries of log within a range. keyFlag names the flag that gave keys.
func (f *compareFlags) walk(ctx context.Context, log *offline.Source, keys lowtide.KeyWrapper, keyFlag string, within offline.Range, visit func(compared) error) error {
	read, err := log.Opener(ctx, keys, !f.noData)
	if err == nil {
		err = log.Walk(ctx, within, func(entry offline.Entry) error {
			size, err := read(entry.Log)
			if err != nil {
				return err
			}
			c := compared{Index: entry.Index, Term: entry.Term, Type: typeName(entry.Type), Bytes: size, kind: uint8(entry.Type)}
			if !f.noData {
				c.data, c.extensions = entry.Data, entry.Extensions
			}
			return visit(c)
		})
	}
	if errors.Is(err, lowtide.ErrWrongKey) {
		return fmt.Errorf("%w: give that node's current key with %s FILE, or use --no-data", err, keyFlag)
	}
	return err
}

// held returns the log's bounds, or nil if it is empty.
func held(log *offline.Source) *entries {
	if log.Entries == 0 {
		return nil
	}
	return entriesOf(new(log.Bounds))
}

// showProgress returns a function that draws how far an index is into a range.
func (a *app) showProgress(stage string, within offline.Range) func(index uint64) {
	draw := a.bar.stage(stage)
	return func(index uint64) { draw(int64((index-within.First)/2), int64((within.Last-within.First)/2+1)) }
}
