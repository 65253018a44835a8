package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

// Hold is a stored hold.
type Hold struct {
	Name  Name   `json:"name"`
	Index uint64 `json:"index"`
	Lost  bool   `json:"lost"`
}

func holdOf(h format.Hold) Hold { return Hold{Name(h.Name), h.Index, h.Lost} }

// DropHold drops the hold with a name, which may be written as a Name prints. It opens only the small
// files, so it runs no rules, needs no space, and works whatever the state of the log.
func (f Files) DropHold(name string) (dropped Hold, err error) {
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
	i := slices.IndexFunc(holds, func(h format.Hold) bool { return h.Name == name })
	if i < 0 {
		i = slices.IndexFunc(holds, func(h format.Hold) bool { return Name(h.Name).String() == name })
	}
	if i < 0 {
		return dropped, fmt.Errorf(`there is no hold named %s: "lowtide info %s" lists the holds`,
			Name(name), errs.ShellWord(f.Path))
	}
	dropped = holdOf(holds[i])
	return dropped, files.SetHolds(slices.Delete(holds, i, i+1))
}
