package offline

import (
	"encoding/binary"
	"errors"
)

// An archive is the stream of a backup, and docs/format.md gives its bytes. The code for it
// opens no file, needs no key, and never seeks.
//
// A stream is a header and then blocks, each with a checksum that continues the one
// before. The blocks make up a manifest, the log, the stable keys, the snapshot's state
// and an end. The log comes before the snapshot, because a running node can recycle its
// segments, while a snapshot that is open stays readable.
//
// A pipe cannot take bytes back. So a writer that has to give up an attempt says so in
// the stream and starts again with another manifest, and a reader drops what it has.
//
//  1. A Reader hands out nothing that has not passed its block's checksum, and a backup
//     is whole only once Finish has returned nil.
//  2. A Reader allocates one block ahead of the bytes that have arrived, whatever length
//     the stream claims.
//  3. The only file name in a stream is the snapshot's ID, which is three numbers.

const (
	// archiveMagic starts every backup.
	archiveMagic   = "lowtideB"
	archiveVersion = 1

	archiveHeaderSize = len(archiveMagic) + 4 + 4
	blockHeaderSize   = 4 + 4 + 4
	clockSize         = 8
	maxBlock          = 1 << 20
)

// kind says which part of the backup a block belongs to. The parts come in this order.
type kind uint32

const (
	kindManifest kind = iota + 1
	kindLog
	kindKeys
	kindState
	kindEnd
	kindRestart
)

var le = binary.LittleEndian

var (
	// ErrNotBackup reports a stream that does not start as a backup does.
	ErrNotBackup = errors.New("not a lowtide backup")
	// errRestart reports that the writer gave up what has been read so far. The next
	// call is Reader.Manifest.
	errRestart = errors.New("the backup starts again")
)
