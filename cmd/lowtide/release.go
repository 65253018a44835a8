package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide/internal/offline"
)

var releaseCommand = command{
	use: "release PATH NAME", run: (*app).release,
	short: "Drop a hold",
	long: `Drop a hold. The entries that it kept go once the node runs again. NAME may be given
in quotes and with escapes, as info shows it.`,
}

type releaseReport struct {
	Released hold `json:"released"`
}

const releaseText = `Released hold {{.Released.Name}} at {{.Released.Index}}. What it kept goes once the node runs again.`

func (a *app) release(context.Context) error {
	wanted := a.args[1]
	dropped, err := a.files.DropHold(func(holds []offline.Hold) (int, error) {
		i := slices.IndexFunc(holds, func(h offline.Hold) bool { return h.Name == wanted })
		if i < 0 {
			i = slices.IndexFunc(holds, func(h offline.Hold) bool { return name(h.Name).String() == wanted })
		}
		if i < 0 {
			return 0, fmt.Errorf("there is no hold named %s: \"lowtide info %s\" lists the holds",
				name(wanted), shellWord(a.files.Path))
		}
		return i, nil
	})
	if err != nil {
		return err
	}
	return a.report(releaseText, releaseReport{holdOf(dropped)})
}
