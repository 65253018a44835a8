package offline

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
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
//     is whole only once it has been read to its end.
//  2. A Reader allocates one block ahead of the bytes that have arrived, whatever length
//     the stream claims.
//  3. The only file names in a stream are the snapshot's ID, which is three numbers, and
//     those of the layout, none of which leads out of a directory.

const (
	// archiveMagic starts every backup.
	archiveMagic = "lowtideB"
	// archiveVersion adds the layout. A node in the usual one is written as version 1, which
	// every release reads.
	archiveVersion = 2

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

// notBackup says what a file is that starts with head, and is no backup.
func notBackup(head []byte) error {
	if what := recognize(head); what != "" {
		return fmt.Errorf("%w: %s", ErrNotBackup, what)
	}
	return ErrNotBackup
}

// recognize describes what is often given in a backup's place, or returns nothing.
func recognize(head []byte) string {
	if len(head) == 0 {
		return "it is empty, so whatever was to write it has failed"
	}
	for tool, magic := range map[string]string{
		"gzip": "\x1f\x8b", "zstd": "\x28\xb5\x2f\xfd", "xz": "\xfd7zXZ", "bzip2": "BZh", "lz4": "\x04\x22\x4d\x18",
	} {
		if bytes.HasPrefix(head, []byte(magic)) {
			return fmt.Sprintf(`it is compressed with %s. Pipe it through "%[1]s -dc", and give - in its place`, tool)
		}
	}
	return ""
}

var le = binary.LittleEndian

var (
	// ErrNotBackup reports a stream that does not start as a backup does.
	ErrNotBackup = errors.New("not a lowtide backup")
	// errRestart reports that the writer gave up what has been read so far. The next
	// call is Reader.Manifest.
	errRestart = errors.New("the backup starts again")
)
