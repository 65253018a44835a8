package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

func (a *app) release() *cobra.Command {
	return a.command("release PATH NAME", "Drop a hold",
		`Drop a hold. The entries that it kept go once the node runs again. NAME may be given
in quotes and with escapes, as info shows it.`,
		func(_ context.Context, args []string) error {
			dropped, err := dropHold(args[0], args[1])
			if err != nil {
				return err
			}
			r := struct {
				Released hold `json:"released"`
			}{hold{Name: name(dropped.Name), Index: dropped.Index, Lost: dropped.Lost}}
			return a.report(r, func() {
				a.printf("Released hold %s at %d. What it kept goes once the node runs again.\n", r.Released.Name, dropped.Index)
			})
		})
}

// dropHold opens only the small files, so it runs no rules, needs no space, and
// works whatever the state of the log.
func dropHold(path, wanted string) (dropped format.Hold, err error) {
	lock, err := lockToWrite(path)
	if err != nil {
		return dropped, err
	}
	defer lock.Close()
	files, err := meta.Open(disk, path)
	if err != nil {
		return dropped, err
	}
	defer func() { err = errors.Join(err, files.Close()) }()

	holds := slices.Clone(files.Holds())
	i := slices.IndexFunc(holds, func(h format.Hold) bool { return h.Name == wanted })
	if i < 0 {
		i = slices.IndexFunc(holds, func(h format.Hold) bool { return name(h.Name).String() == wanted })
	}
	if i < 0 {
		return dropped, fmt.Errorf("there is no hold named %s: \"lowtide info %s\" lists the holds", name(wanted), shellWord(path))
	}
	dropped = holds[i]
	return dropped, files.SetHolds(slices.Delete(holds, i, i+1))
}
