package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

func (a *app) release() *cobra.Command {
	return a.command("release PATH NAME", "Drop a hold",
		`Drop a hold. The entries that it kept go once the node runs again. NAME may be given
in quotes and with escapes, as info shows it.`,
		func(_ context.Context, args []string) error {
			dropped, err := a.files(args[0], "").DropHold(func(holds []offline.Hold) (int, error) {
				return findHold(holds, args[1], args[0])
			})
			if err != nil {
				return err
			}
			r := struct {
				Released hold `json:"released"`
			}{holdOf(dropped)}
			return a.report(r, func() {
				a.printf("Released hold %s at %d. What it kept goes once the node runs again.\n",
					r.Released.Name, dropped.Index)
			})
		})
}

// findHold takes a hold's name as it is, or as info shows it.
func findHold(holds []offline.Hold, wanted, path string) (int, error) {
	i := slices.IndexFunc(holds, func(h offline.Hold) bool { return h.Name == wanted })
	if i < 0 {
		i = slices.IndexFunc(holds, func(h offline.Hold) bool { return name(h.Name).String() == wanted })
	}
	if i < 0 {
		return 0, fmt.Errorf("there is no hold named %s: \"lowtide info %s\" lists the holds",
			name(wanted), shellWord(path))
	}
	return i, nil
}
