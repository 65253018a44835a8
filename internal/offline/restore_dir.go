package offline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A node has two or three names, and no rename makes them all. So:
//
//  1. The marker is made. It is the lock.
//  2. The names that the backup asks for are found vacant, and noted in the marker. From then on,
//     what is under them is a restore's.
//  3. The store is built as a swap's copy, so Open refuses the vacant path. Then a stable store
//     that lies apart is made, and the snapshot.
//  4. The copy takes the store's name. That completes the node, and the marker goes.
//
// A failed restore undoes these in reverse, and so does the next one after a crash, whichever backup
// it is given. If that finds the marker beside a whole node, it succeeds if the node is just what
// it would have made.

// StoreName is the name of the store in the usual layout.
const StoreName = "raft.db"

const (
	markerName = "lowtide-restore"
	noteName   = "note"
)

const (
	// flushDirectory keeps a directory before anything is built in it, or relies on it.
	flushDirectory vfs.Flush = "directory of a restore"
	// flushNoted keeps the note before anything is built under its names.
	flushNoted vfs.Flush = "note of a restore"
	// flushUndone keeps the log's name vacant before the rest of a node goes, and then the note's removal.
	flushUndone vfs.Flush = "removal of a restore"
)

var errComplete = errors.New("already holds a node")

// destination is the directory that a restore fills.
type destination struct {
	fs          vfs.FS
	dir, marker string
	lock        io.Closer
	made        []string       // the directories that were not there before
	swap        *storedir.Swap // of step 3
}

// restoreNote has the names of step 2.
type restoreNote struct {
	Layout   Layout
	Snapshot string // the ID, if there is one
}

// claim is step 1. After an error the directory is as it was.
func claim(fsys vfs.FS, dir string) (*destination, error) {
	dir = storedir.Resolve(fsys, dir)
	if err := checkDir(fsys, dir); err != nil {
		return nil, err
	}
	fsys = vfs.Like(vfs.Like(fsys, dir), filepath.Dir(dir))
	d := &destination{fs: fsys, dir: dir, marker: filepath.Join(dir, markerName)}
	err := d.makeDir(dir)
	if err == nil {
		err = d.makeDir(d.marker)
	}
	if err == nil {
		d.lock, err = fsys.Lock(d.marker, false)
	}
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("another restore is at work in %s", dir)
	} else if err != nil {
		return nil, errors.Join(err, d.unmake())
	}
	return d, nil
}

// wasCutOff reports whether the marker is an earlier restore's.
func (d *destination) wasCutOff() bool { return !slices.Contains(d.made, d.marker) }

// checkDir refuses what cannot be a node's directory. The other commands take the store's
// path, and given that, a restore would make a node where nothing looks for one.
func checkDir(fsys vfs.FS, dir string) error {
	if filepath.Base(dir) == StoreName || storedir.Check(fsys, dir) == nil {
		return fmt.Errorf("%s is the path of a store: give the directory that is to hold %s and %s",
			dir, StoreName, snapdir.Dir)
	}
	if info, err := fsys.Stat(dir); err == nil && !info.Dir {
		return fmt.Errorf("%s is a file: give the directory that is to hold %s and %s", dir, StoreName, snapdir.Dir)
	}
	if _, err := fsys.Stat(filepath.Dir(dir)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s cannot be made, because its parent is missing: %w", dir, err)
	}
	return nil
}

func (d *destination) makeDir(dir string) error {
	err := d.fs.Mkdir(dir)
	switch {
	case err == nil:
		d.made = append(d.made, dir)
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	// Nobody made dir in a parent that they may not read.
	err = d.fs.SyncDir(filepath.Dir(dir), flushDirectory)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// unmake removes the directories that were made, as far as they are empty.
func (d *destination) unmake() error {
	for _, dir := range slices.Backward(d.made) {
		err := d.fs.Remove(dir)
		if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// begin undoes any earlier attempt, takes step 2 for the one that m describes, and starts the swap.
func (d *destination) begin(m Manifest) error {
	if err := d.undo(); err != nil {
		return err
	}
	if err := d.checkVacant(m.Layout); err != nil {
		return err
	}
	if err := d.makeParents(m.Layout); err != nil {
		return err
	}
	note := restoreNote{Layout: m.Layout}
	if m.Snapshot != nil {
		note.Snapshot = m.Snapshot.ID
	}
	encoded, err := json.Marshal(note)
	if err == nil {
		err = vfs.WriteFile(d.fs, filepath.Join(d.marker, noteName), encoded, flushNoted)
	}
	if err == nil {
		err = d.fs.SyncDir(d.marker, flushNoted)
	}
	if err == nil {
		d.swap, err = storedir.BeginSwap(d.fs, m.Layout.Under(d.dir).Path)
	}
	return err
}

func (d *destination) refuse(why string) error {
	return fmt.Errorf("%s %w%s: restore into an empty directory", d.dir, errComplete, why)
}

// checkNoStore refuses a store under the name, or one that is about to get it.
func (d *destination) checkNoStore(name string) error {
	path := filepath.Join(d.dir, name)
	vacant, err := storedir.Vacant(d.fs, path)
	if err == nil && (!vacant || storedir.SwapPlanned(d.fs, path)) {
		return d.refuse(", since it has " + name)
	}
	return err
}

// checkVacant refuses whatever a node with the layout, or any other, would go on with.
func (d *destination) checkVacant(l Layout) error {
	l = l.Spelled()
	stores := []string{l.Log}
	if l.Stable != "" {
		stores = append(stores, l.Stable)
	}
	for _, name := range stores {
		if err := cmp.Or(d.checkNoStore(name), storedir.PendingSwap(d.fs, filepath.Join(d.dir, name))); err != nil {
			return err
		}
	}
	for _, name := range []string{l.Snapshots, snapdir.Dir} {
		found, err := snapdir.List(d.fs, filepath.Join(d.dir, name))
		if len(found) > 0 {
			return d.refuse(", since it has snapshot " + found[0].ID)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	found, err := storedir.Survey(d.fs, d.dir)
	for _, f := range found {
		isCopy := f.Path != d.dir && CopySuffixes.MatchString(filepath.Base(f.Path))
		if what := DescribeLog(d.fs, f); what != "" && !isCopy {
			return d.refuse(" under other names, since " + what)
		}
	}
	return err
}

// makeParents makes the directories between the destination and each of the node's names.
func (d *destination) makeParents(l Layout) error {
	names := []string{l.Log, l.Stable}
	if !l.nested() {
		names = append(names, l.Snapshots)
	}
	for _, name := range names {
		parts := strings.Split(name, "/")
		for n := 1; n < len(parts); n++ {
			if err := d.makeDir(filepath.Join(d.dir, filepath.Join(parts[:n]...))); err != nil {
				return err
			}
		}
	}
	return nil
}

// commit is step 4. If it fails after its rename, it takes that back.
func (d *destination) commit() error {
	_, err := d.swap.Commit("")
	if err == nil {
		return nil
	}
	if _, missing := d.fs.Stat(d.swap.Copy); !errors.Is(missing, fs.ErrNotExist) {
		return err
	}
	return errors.Join(err, d.fs.Rename(d.swap.Path, d.swap.Copy))
}

// readNote returns nil if there is no note, or a torn one, under which nothing was built.
func (d *destination) readNote() (*restoreNote, error) {
	encoded, err := vfs.ReadStart(d.fs, filepath.Join(d.marker, noteName), 32*maxLayoutName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var note restoreNote
	if err != nil || json.Unmarshal(encoded, &note) != nil || note.Layout.check() != nil {
		return nil, err
	}
	return &note, nil
}

// undo takes back steps 3 and 2, of this restore or an earlier one. Once there is a log under the
// noted name, the rest is that node's, and undo refuses.
func (d *destination) undo() error {
	note, err := d.readNote()
	if note == nil {
		return err
	}
	if err := d.checkNoStore(note.Layout.Spelled().Log); err != nil {
		return err
	}
	files := note.Layout.Under(d.dir)
	err = d.makeParents(note.Layout) // in case somebody has tidied up
	if err == nil {
		err = d.fs.SyncDir(filepath.Dir(files.Path), flushUndone)
	}
	if _, ok := snapdir.ParseName(note.Snapshot); ok && err == nil {
		err = snapdir.Remove(d.fs, files.Snapshots, note.Snapshot)
	}
	if err == nil && files.Stable != "" {
		err = errors.Join(vfs.RemoveAll(d.fs, storedir.Resolve(d.fs, files.Stable)), d.removeCopy(files.Stable))
	}
	if err == nil {
		err = d.abortSwap()
	}
	if err == nil {
		err = d.removeCopy(files.Path)
	}
	if err == nil {
		err = d.fs.Remove(filepath.Join(d.marker, noteName))
	}
	if err != nil {
		return err
	}
	return d.fs.SyncDir(d.marker, flushUndone)
}

func (d *destination) abortSwap() error {
	swap := d.swap
	d.swap = nil
	if swap == nil {
		return nil
	}
	return swap.Abort()
}

// removeCopy removes what was to become the store at path, as any swap does first. That flushes the
// names in its directory.
func (d *destination) removeCopy(path string) error {
	swap, err := storedir.BeginSwap(d.fs, path)
	if err != nil {
		return err
	}
	return swap.Abort()
}

// abandon ends a restore that cause has stopped. The marker stays with what cannot be removed, and
// beside a node that the next run may yet confirm.
func (d *destination) abandon(cause error) error {
	err := d.undo()
	if errors.Is(err, errComplete) {
		err = d.abortSwap()
	}
	if err != nil || d.wasCutOff() && !errors.Is(cause, errComplete) {
		return errors.Join(err, d.lock.Close())
	}
	return errors.Join(d.release(), d.unmake())
}

// release removes the marker.
func (d *destination) release() error {
	if err := errors.Join(vfs.Unlink(d.fs, filepath.Join(d.marker, noteName)), d.lock.Close()); err != nil {
		return err
	}
	return d.fs.Remove(d.marker)
}
