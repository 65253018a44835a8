// Package vfs is the file layer. Every part of the store reaches the disk
// through it, so a test can put a disk that fails in its place.
//
// Each call states what survives a power cut. Nothing else does. All platform code is here.
//
// Beside [FS] it has what every user of files needs: a [MappedFile] to read through a
// bounded number of mappings, a [Task] for I/O in the background, and a [FairMutex] to hold
// across I/O.
//
// A MappedFile's lock comes before its MapCache's, which only ever tries another file's.
package vfs

import (
	"errors"
	"io"
)

// ErrLocked reports that someone else holds a directory's lock.
var ErrLocked = errors.New("the store is open in another writer")

// ErrNoSpace is matched by every error that a full disk or quota causes.
var ErrNoSpace = errors.New("no space for the store to grow")

// LockName is the empty file that Lock makes in a directory.
const LockName = ".lock"

// RemovedSuffix ends the name that Windows gives a removed file until its last reader
// has closed it. Such a file outlasts its readers only if the machine stops.
const RemovedSuffix = ".lowtide-removed"

// Flush names the purpose of a flush. Every call site has its own, so that the
// crash tests can leave each out in turn and show that it is needed.
type Flush string

// Mode says how a file is opened.
type Mode uint8

const (
	// Read opens an existing file for reading.
	Read Mode = 0
	// Write opens an existing file for reading and writing.
	Write Mode = 1
	// Create is Write on a file that must not exist yet. The name is durable
	// after SyncDir.
	Create Mode = Write | 2
	// Mapped is added to Write or Create. It makes WriteAt copy into a shared
	// mapping instead of calling the kernel.
	Mapped Mode = 4
	// Eager is added to Write or Create when a Sync follows each write. It lets
	// a large write start for the disk before it is complete.
	Eager Mode = 8
)

// Info describes a file or a directory.
type Info struct {
	Name string // without the directory
	Size int64
	Dir  bool
	// Special is true for what is neither a file nor a directory, such as a device.
	Special bool
}

// FS is a file system. A missing name gives fs.ErrNotExist and a taken one
// fs.ErrExist. Errors name their file.
type FS interface {
	// Open opens a file. New files have mode 0600, unless Like or a shared directory says otherwise.
	Open(name string, mode Mode) (File, error)
	// Map maps the whole of a file for reading. It keeps no descriptor open.
	// Not every platform or file system can.
	Map(name string) (Mapping, error)
	// Stat describes name, following symbolic links.
	Stat(name string) (Info, error)
	// List describes what is in dir, sorted by name. It follows symbolic links,
	// and shows one that leads nowhere as Special.
	List(dir string) ([]Info, error)
	// Mkdir makes a directory with mode 0700. It is durable after SyncDir on
	// its parent.
	Mkdir(name string) error
	// Remove removes a file or an empty directory. It is durable after SyncDir.
	Remove(name string) error
	// Rename moves a name within its directory, atomically replacing a file at
	// the new name. It is durable after SyncDir. Where a file that is open elsewhere
	// stands in the way, it changes nothing and gives fs.ErrPermission.
	Rename(from, to string) error
	// Exchange atomically swaps two names in one directory, or gives
	// errors.ErrUnsupported. It is durable after SyncDir.
	Exchange(a, b string) error
	// SyncDir makes every earlier change to the names in dir durable. A file
	// system that has no such call is trusted to keep them by itself.
	SyncDir(dir string, why Flush) error
	// Lock takes dir's lock at once or gives ErrLocked, within one process as
	// between two. Shared holders exclude only an exclusive one. The lock ends
	// with Close or with the process. Given a file, it is LockFile.
	Lock(dir string, shared bool) (io.Closer, error)
	// Free returns the bytes still available on dir's file system, or gives
	// errors.ErrUnsupported if that keeps no count.
	Free(dir string) (int64, error)
}

// File is an open file. Sync may run beside WriteAt, and ReadAt beside anything but
// Close; other calls are made one at a time.
type File interface {
	io.ReaderAt
	// WriteAt reaches the cache only. Until Sync returns, a power cut keeps any
	// subset of the sectors written.
	io.WriterAt
	// Size returns the file's length.
	Size() (int64, error)
	// Allocate reserves blocks for the first size bytes and grows the file to
	// that length, so that writing there cannot run out of space. New bytes
	// read as zero. It never shrinks a file, and is durable after Sync.
	Allocate(size int64) error
	// Sync makes the file's bytes and length durable. After an error the
	// unflushed bytes may stay readable and yet never reach the disk, even if a
	// later Sync succeeds, unless they are written again.
	Sync(why Flush) error
	// Warm brings the file into memory so that writes need not read it first,
	// and with lock pins it there until Close. An error leaves the file usable.
	Warm(lock bool) error
	// Close flushes nothing.
	Close() error
}

// Mapping is a file's bytes in memory. It shows later writes to the file.
type Mapping interface {
	// Bytes is valid until Close. Touch it only inside Guard.
	Bytes() []byte
	Close() error
}
