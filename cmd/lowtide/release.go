package main

import (
	"context"

	"github.com/lowtide/lowtide/internal/offline"
)

var releaseCommand = command{
	use: "release PATH NAME", run: (*app).release,
	short: "Drop a hold",
	long: `Drop a hold. The entries that it kept go once the node runs again. NAME may be given
in quotes and with escapes, as info shows it.`,
}

type releaseReport struct {
	Released offline.Hold `json:"released"`
}

const releaseText = `Released hold {{.Released.Name}} at {{.Released.Index}}. What it kept goes once the node runs again.`

func (a *app) release(context.Context) error {
	dropped, err := a.files.DropHold(a.args[1])
	if err != nil {
		return err
	}
	return a.report(releaseText, releaseReport{dropped})
}
