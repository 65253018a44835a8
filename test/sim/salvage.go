package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// checkSalvage confirms that a survey finds in an undamaged store exactly what the store
// itself does. store is read-only, and on the same crashed disk.
func (w *world) checkSalvage(store *storetest.Store) error {
	if w.damaged != "" {
		return nil
	}
	survey, err := offline.Files{FS: w.disk, Path: storePath}.OpenSurveyed(context.Background())
	if err != nil {
		return err
	}
	defer survey.Close()
	pin := store.Inside.Log.Pin()
	defer pin.Release()

	var own, salvaged []offline.Entry
	err = errors.Join(
		pin.Walk(0, math.MaxUint64, func(entry *raft.Log, stored time.Time) error {
			own = append(own, offline.Entry{Log: entry, Stored: stored})
			return nil
		}),
		survey.Walk(context.Background(), offline.WholeLog, func(entry offline.Entry) error {
			kept := *entry.Log
			kept.Data, kept.Extensions = slices.Clone(kept.Data), slices.Clone(kept.Extensions)
			entry.Log = &kept
			salvaged = append(salvaged, entry)
			return nil
		}))
	history := pin.History.Items
	switch w.run.Salvages++; {
	case err != nil:
		return err
	case len(survey.Damage()) > 0:
		return fmt.Errorf("a survey finds damage that the store does not: %+v", *survey.Damage()[0])
	case !reflect.DeepEqual(own, salvaged):
		return fmt.Errorf("a survey finds other entries than the store: %v, not %d-%d", survey.Survey.Runs(), pin.Log.First(), pin.Log.Last())
	case survey.Marks != pin.Marks || survey.Commit != pin.Commit:
		return fmt.Errorf("a survey finds the marks %+v and commit index %d, and the store %+v and %d", survey.Marks, survey.Commit, pin.Marks, pin.Commit)
	case !w.model.historyLost && len(history)+len(survey.History.Items) > 0 && !reflect.DeepEqual(history, survey.History.Items):
		return errors.New("a survey finds another history than the store")
	case !slices.Equal(survey.Holds, store.Inside.Log.Meta().Holds()):
		return fmt.Errorf("a survey finds the holds %v, and the store %v", survey.Holds, store.Holds())
	}
	return nil
}
