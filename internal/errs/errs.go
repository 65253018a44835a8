// Package errs is how the parts of the store say that something is wrong: the errors
// that they share, the logger of their warnings, and the panic for a broken invariant.
// Package lowtide aliases and documents the errors.
package errs

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/vfs"
)

// The sentinels.
var (
	ErrKeyNotFound = errors.New("not found") // raft compares this text
	ErrClosed      = errors.New("the store is closed")
	ErrReadOnly    = errors.New("the store is read-only")
	ErrTooLarge    = errors.New("too large")
	ErrFailed      = errors.New("writes are stopped until the store is reopened")
	ErrCorrupt     = errors.New("the store is damaged")
	ErrChanged     = errors.New("the running node freed the entries while they were being read: try again")
	ErrNotStore    = errors.New("not a lowtide store")
	ErrNewerFormat = errors.New("written by a newer lowtide: upgrade to open it")
)

// ErrCannotStart reports a node whose term, log and snapshots do not belong together. It
// matches ErrCorrupt.
var ErrCannotStart error = cannotStart{}

type cannotStart struct{}

func (cannotStart) Error() string        { return "this node cannot start" }
func (cannotStart) Is(target error) bool { return target == ErrCorrupt }

// Rejoin is the way on for a node that cannot start.
const Rejoin = "Remove the node on the leader (RemoveServer), start it on an empty data directory, " +
	`and add it again (AddVoter). If no other node is left, use "lowtide restore"`

// Failed marks err as one after which the disk's contents are unknown.
func Failed(err error) error {
	if err == nil || errors.Is(err, ErrFailed) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrFailed, err)
}

// CorruptError says where a store, a snapshot, a backup or a bolt file is damaged.
type CorruptError struct {
	// File is the damaged file's path, and Offset the place in it. File is empty for a stream.
	File   string
	Offset int64
	// FirstIndex and LastIndex bound the entries affected. Both are zero when
	// no entry is, or when it is not known which.
	FirstIndex, LastIndex uint64

	why   string
	whole bool // why is the whole message
}

// Corrupt returns the error for damage at offset in a file of a store.
func Corrupt(file string, offset int64, why string) *CorruptError {
	return &CorruptError{File: file, Offset: offset, why: why}
}

// Corruptf is Corrupt with a message of its own, for a file that is not a store's. It wraps
// nothing, so that no reader can take it for io.EOF.
func Corruptf(file string, offset int64, format string, args ...any) *CorruptError {
	return &CorruptError{File: file, Offset: offset, why: fmt.Sprintf(format, args...), whole: true}
}

// Why returns what is wrong at e's place, as Corrupt was given it.
func Why(e *CorruptError) string { return e.why }

// Entries returns a copy of e that names the entries affected.
func Entries(e *CorruptError, first, last uint64) *CorruptError {
	named := *e
	named.FirstIndex, named.LastIndex = first, last
	return &named
}

func (e *CorruptError) Error() string {
	if e.whole {
		return e.why
	}
	text := fmt.Sprintf("%s is damaged at offset %d", e.File, e.Offset)
	if e.LastIndex != 0 {
		text += fmt.Sprintf(" (entries %d-%d)", e.FirstIndex, e.LastIndex)
	}
	if e.why != "" {
		text += ": " + e.why
	}
	return fmt.Sprintf(`%s: run "lowtide verify %s"`, text, ShellWord(filepath.Dir(e.File)))
}

// Is makes every CorruptError match ErrCorrupt.
func (e *CorruptError) Is(target error) bool { return target == ErrCorrupt }

// OnlyFull reports whether err is a full disk that has not stopped the store.
func OnlyFull(err error) bool { return errors.Is(err, vfs.ErrNoSpace) && !errors.Is(err, ErrFailed) }

// Wrap says whose error err is, as it leaves the library.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("lowtide: %w", err)
}

// Text returns err's message, and nothing for nil.
func Text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
