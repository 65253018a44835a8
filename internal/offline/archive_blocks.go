package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// blocks reads the blocks of a stream, one at a time.
type blocks struct {
	in      io.Reader
	read    int64
	sum     uint32
	version uint32

	// Of the block that was read last.
	offset int64
	kind   kind
	unread []byte
	buffer []byte

	err error // ends the attempt, and every later read gives it again
}

func (b *blocks) damage(format string, args ...any) error {
	return errs.Corruptf("", b.offset, "the backup is damaged at offset %d: %s", b.offset, fmt.Sprintf(format, args...))
}

func (b *blocks) fill(p []byte) error {
	n, err := io.ReadFull(b.in, p)
	b.read += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return b.damage("it is cut short after %d bytes", b.read)
	}
	return err
}

func (b *blocks) readHeader() error {
	var header [archiveHeaderSize]byte
	err := b.fill(header[:])
	start := string(header[:min(int(b.read), len(archiveMagic))])
	stored := le.Uint32(header[archiveHeaderSize-4:])
	withMagic := format.Sum(format.Sum(0, []byte(archiveMagic)), header[len(archiveMagic):archiveHeaderSize-4])
	switch {
	case err != nil && !errors.Is(err, errs.ErrCorrupt):
		return err
	case err == nil && start != archiveMagic && stored == withMagic:
		return b.damage("its header does not check out")
	case start == "" || !strings.HasPrefix(archiveMagic, start):
		return notBackup(header[:b.read])
	case err != nil:
		return err
	}
	b.sum = format.Sum(0, header[:archiveHeaderSize-4])
	b.version = le.Uint32(header[len(archiveMagic):])
	switch {
	case b.sum != stored || b.version == 0:
		return b.damage("its header does not check out")
	case b.version > archiveVersion:
		return fmt.Errorf("the backup was %w", errs.ErrNewerFormat)
	}
	return nil
}

// next reads a block. Only an end and a restart are empty, and they always are.
func (b *blocks) next() error {
	var header [blockHeaderSize]byte
	b.offset = b.read
	if err := b.fill(header[:]); err != nil {
		return err
	}
	k, length := kind(le.Uint32(header[4:])), le.Uint32(header[8:])
	if k < kindManifest || k > kindRestart || length > maxBlock || (length == 0) != (k >= kindEnd) {
		return b.damage("a block's header does not check out")
	}
	b.buffer = slices.Grow(b.buffer[:0], int(length))[:length]
	if err := b.fill(b.buffer); err != nil {
		return err
	}
	b.sum = format.Sum(format.Sum(b.sum, header[4:]), b.buffer)
	if b.sum != le.Uint32(header[:]) {
		return b.damage("a block does not match its checksum")
	}
	b.kind, b.unread = k, b.buffer
	switch k {
	case kindRestart:
		return errRestart
	case kindEnd:
		return b.checkEnd()
	}
	return nil
}

func (b *blocks) checkEnd() error {
	n, err := io.ReadFull(b.in, make([]byte, 1))
	if n > 0 {
		b.offset = b.read
		return b.damage("more bytes follow its end")
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// more reports whether the part of kind k has bytes left, which are then in b.unread.
func (b *blocks) more(k kind) (bool, error) {
	if b.err == nil && len(b.unread) == 0 && b.kind != kindEnd {
		b.err = b.next()
	}
	if b.err == nil && b.kind < k {
		b.err = b.damage("it has more than its manifest says, or a block is out of place")
	}
	return b.err == nil && b.kind == k, b.err
}

// part reads the bodies of the blocks of one kind.
type part struct {
	from *blocks
	kind kind
}

func (p part) Read(into []byte) (int, error) {
	more, err := p.from.more(p.kind)
	if !more {
		return 0, cmp.Or(err, io.EOF)
	}
	n := copy(into, p.from.unread)
	p.from.unread = p.from.unread[n:]
	return n, nil
}

// take appends the next n bytes of the part of kind k to p.
func (b *blocks) take(p []byte, k kind, n int) ([]byte, error) {
	for n > 0 {
		more, err := b.more(k)
		if !more {
			return nil, cmp.Or(err, b.damage("a part of it ends early"))
		}
		piece := b.unread[:min(n, len(b.unread))]
		if len(piece) > cap(p)-len(p) {
			p = slices.Grow(p, min(n, max(len(piece), len(p))))
		}
		p, b.unread, n = append(p, piece...), b.unread[len(piece):], n-len(piece)
	}
	return p, nil
}
