package offline

import (
	"context"
	"errors"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

// Hold is a stored hold.
type Hold = format.Hold

// DropHold drops the hold that choose picks. It opens only the small files, so it runs no rules,
// needs no space, and works whatever the state of the log.
func (f Files) DropHold(choose func([]Hold) (int, error)) (dropped Hold, err error) {
	lock, err := f.open(context.Background(), lockStore)
	if err != nil {
		return dropped, err
	}
	defer lock.Close()
	files, err := meta.Open(f.FS, f.Path)
	if err != nil {
		return dropped, err
	}
	defer func() { err = errors.Join(err, files.Close()) }()

	holds := slices.Clone(files.Holds())
	i, err := choose(holds)
	if err != nil {
		return dropped, err
	}
	dropped = holds[i]
	return dropped, files.SetHolds(slices.Delete(holds, i, i+1))
}
