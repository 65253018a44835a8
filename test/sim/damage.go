package sim

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// damage harms one file of a store that is not running.
//
// Damage past the last flush on record passes for a torn write, and the model
// allows for that and no more. One bad byte cannot hide the frame that records
// a flush. Anything larger can, and then only the meta file's record counts.
func (w *world) damage() error {
	files := w.disk.Files(storePath)
	if len(files) == 0 {
		return nil
	}
	name := files[w.rng.IntN(len(files))]
	if slices.Contains(files, w.active) && w.oneIn(3) {
		name = w.active
	}
	data, err := w.disk.ReadFile(name)
	if err != nil {
		return err
	}
	at, ok := w.writtenByte(w.outline(data))
	if !ok {
		return nil
	}

	oldest, how := 0, "is removed"
	switch w.rng.IntN(8) {
	case 0:
		err = w.disk.Delete(name)
	case 1:
		how, err = fmt.Sprint("is cut to ", at), w.disk.Truncate(name, int64(at))
	case 2, 3:
		at -= at % simdisk.SectorSize
		how, err = fmt.Sprint("has zeros at ", at), w.disk.Damage(name, int64(at), make([]byte, min(simdisk.SectorSize, len(data)-at)))
	default:
		oldest, how, err = w.model.witnessed, fmt.Sprint("has a bad byte at ", at), w.disk.Flip(name, int64(at))
	}
	w.note(remark(filepath.Base(name) + " " + how))
	w.harmed(name, oldest)
	return err
}

// harmed widens the model for damage to a file, back to oldest if it is a segment.
func (w *world) harmed(name string, oldest int) {
	w.run.Damaged++
	w.damaged = name
	if _, ok := format.ParseSegmentName(filepath.Base(name)); ok {
		w.model.oldest = min(w.model.oldest, oldest)
	}
	w.model.historyLost = w.model.historyLost || filepath.Base(name) == format.HistoryName
}

// writtenByte picks a byte that is not zero, often one near the last, where
// recovery has the most to decide.
func (w *world) writtenByte(data []byte) (at int, ok bool) {
	end := len(bytes.TrimRight(data, "\x00"))
	if end == 0 {
		return 0, false
	}
	at = w.rng.IntN(end)
	if w.oneIn(3) {
		at = end - 1 - w.rng.IntN(min(end, 400))
	}
	if before := len(bytes.TrimRight(data[:at], "\x00")); data[at] == 0 && before > 0 && w.oneIn(2) {
		return before - 1, true
	}
	return end - len(bytes.TrimLeft(data[at:end], "\x00")), true
}
