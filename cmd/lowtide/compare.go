package main

import (
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

// compareFlags are the flags that the two share.
type compareFlags struct {
	indexFlags
	noData bool
}

func (f *compareFlags) addFlags(cmd *cobra.Command) {
	f.indexFlags.addFlags(cmd)
	cmd.Flags().BoolVar(&f.noData, "no-data", false,
		"take only each entry's index, term, type and size, which needs no key")
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.check(cmd) }
}

// held returns the log's bounds, or nil if it is empty.
func held(log *offline.Source) *entries {
	if log.Entries == 0 {
		return nil
	}
	return entriesOf(new(log.Bounds))
}
