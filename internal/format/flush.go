package format

import "github.com/lowtide/lowtide/internal/vfs"

// The purpose of every flush of a store's files.

// Flushes for durability: without one, a power cut loses or invents something.
const (
	// FlushParent keeps the store's directory.
	FlushParent vfs.Flush = "parent directory"
	// FlushOpen keeps the names that a crashed writer left unflushed, before
	// anything is built on them.
	FlushOpen vfs.Flush = "directory at open"
	// FlushNewPair fills a small file before it takes its name.
	FlushNewPair vfs.Flush = "new small file"
	// FlushPairName keeps the name of a new or replaced small file.
	FlushPairName vfs.Flush = "name of a small file"
	// FlushFirstImage completes one side of a small file before the other is overwritten.
	FlushFirstImage vfs.Flush = "first image"
	// FlushSecondImage completes the other before the update returns, unless the file is doubled.
	FlushSecondImage vfs.Flush = "second image"
	// FlushNewestImage keeps the image that Open read, which may be only in
	// the cache.
	FlushNewestImage vfs.Flush = "newest image at open"
	// FlushOlderImage brings the other side level before an update starts.
	FlushOlderImage vfs.Flush = "older image at open"
	// FlushValues keeps the records added to the values file before the keys
	// file counts them.
	FlushValues vfs.Flush = "added values"
	// FlushNewValues fills a new values file before the keys file names it.
	FlushNewValues vfs.Flush = "new values file"
	// FlushValuesName keeps that file's name.
	FlushValuesName vfs.Flush = "name of a values file"
	// FlushSegmentName keeps a segment's name before the meta file uses it.
	FlushSegmentName vfs.Flush = "name of a segment"
	// FlushReserveName does the same for a reserve.
	FlushReserveName vfs.Flush = "name of a reserve"
	// FlushReserve keeps a reserve's blocks, which a deletion on a full disk needs.
	FlushReserve vfs.Flush = "blocks of a reserve"
	// FlushCommit keeps the frames written so far.
	FlushCommit vfs.Flush = "commit"
	// FlushFirstWrite keeps a new segment's header and checkpoint before the
	// meta file names it.
	FlushFirstWrite vfs.Flush = "first write of a segment"
	// FlushRecovery keeps the frames that recovery accepted, and keeps the one
	// that it dropped from coming back.
	FlushRecovery vfs.Flush = "recovered tail"
)

// Flushes that no guarantee of the log rests on.
const (
	// FlushFill writes a spare's zeros out ahead of time, so that no commit pays
	// for them.
	FlushFill vfs.Flush = "zero fill"
	// FlushErase keeps the removal of files whose bytes must be gone.
	FlushErase vfs.Flush = "erased files"
)
