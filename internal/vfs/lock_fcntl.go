//go:build solaris || (unix && portable)

package vfs

import (
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Solaris has no flock, and that of illumos does not work on NFS. So both use
// fcntl's locks, as bolt does there. Those belong to the process: they do not keep
// out a second taker in it, and they end when it closes any descriptor of the file.
// This table makes up for both.
var locks = struct {
	sync.Mutex
	byFile map[identity]*processLock
}{byFile: map[identity]*processLock{}}

// processLock is this process's lock on one file.
type processLock struct {
	shared  bool
	holders []*os.File
	unused  []*os.File // to be closed when the last holder has gone
}

func (l *processLock) excludes(shared bool) bool { return l != nil && (!l.shared || !shared) }

func tryLock(file *os.File, shared bool) error {
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return errors.ErrUnsupported // an exclusive lock needs a descriptor that is open for writing
	}
	id, err := identify(file)
	if err != nil {
		return err
	}
	locks.Lock()
	defer locks.Unlock()
	l := locks.byFile[id]
	if l.excludes(shared) {
		return ErrLocked
	}
	if l == nil {
		whole := unix.Flock_t{Type: unix.F_WRLCK}
		if shared {
			whole.Type = unix.F_RDLCK
		}
		err := withDescriptor(file, func(fd int) error { return unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &whole) })
		if err != nil {
			return asLocked(err)
		}
		l = &processLock{shared: shared}
		locks.byFile[id] = l
	}
	l.holders = append(l.holders, file)
	return nil
}

// CloseLocked ends the lock on file, if it has one, and closes it.
func CloseLocked(file *os.File) error { return closeFile(file) }

// lockedHere spares a taker who polls from adding a descriptor with every try.
func (h *handle) lockedHere(name string, shared bool) bool {
	id, err := h.identify(name)
	locks.Lock()
	defer locks.Unlock()
	return err == nil && locks.byFile[id].excludes(shared)
}

// closeFile puts off the closing while that would end the lock of another holder.
func closeFile(file *os.File) error {
	id, err := identify(file)
	locks.Lock()
	defer locks.Unlock()
	l := locks.byFile[id]
	if err != nil || l == nil {
		return file.Close()
	}
	l.unused = append(l.unused, file)
	l.holders = slices.DeleteFunc(l.holders, func(holder *os.File) bool { return holder == file })
	if len(l.holders) > 0 {
		return nil
	}
	delete(locks.byFile, id)
	for _, unused := range l.unused {
		err = errors.Join(err, unused.Close())
	}
	return err
}
