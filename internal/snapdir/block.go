package snapdir

import (
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
)

const (
	// maxBlock is the most state in one block.
	maxBlock   = 1 << 20
	headerSize = 24
	// plainChunk is how much of a plain file is read or written at a time.
	plainChunk = 256 << 10

	flagCompressed = 1
	flagEnd        = 2
)

var le = binary.LittleEndian

// header starts every block, after the checksum.
type header struct {
	flags    uint32
	position int64  // how much state precedes the block
	length   uint32 // of its state
	stored   uint32 // of its body
}

func (h header) appendTo(b []byte) []byte {
	b = le.AppendUint32(le.AppendUint32(b, 0), h.flags)
	b = le.AppendUint64(b, uint64(h.position))
	return le.AppendUint32(le.AppendUint32(b, h.length), h.stored)
}

func decodeHeader(b []byte) header {
	return header{
		flags: le.Uint32(b[4:]), position: int64(le.Uint64(b[8:])),
		length: le.Uint32(b[16:]), stored: le.Uint32(b[20:]),
	}
}

// codec is what the blocks of one container share.
type codec struct {
	*Container
	index, term uint64
	// cipher is nil if the container is not sealed, or is checked without its key.
	cipher *seal.Cipher
	// skim holds the blocks of the state to their checksums, and does not decode them.
	skim bool
}

// newCodec takes a nil key where there is none.
func newCodec(m Meta, key *seal.DataKey) codec {
	c := codec{Container: m.Container, index: m.Index, term: m.Term}
	if key != nil {
		// The key is this snapshot's alone, and 2³² blocks are 4 PiB.
		c.cipher = key.Derive("snapshot", 0)
	}
	return c
}

func (c codec) overhead() uint32 {
	if c.Sealed {
		return seal.Overhead
	}
	return 0
}

// bound is a block's additional data. It fixes the block's place in the state and
// the state's place in the log.
func (c codec) bound(block []byte) []byte {
	return le.AppendUint64(le.AppendUint64(slices.Clone(block[4:headerSize]), c.index), c.term)
}

func (c codec) checksum(h header, block []byte) uint32 {
	return format.Sum(format.Seed(c.Salt, h.position), block[4:])
}

// A lane holds one block while a goroutine encodes or decodes it. Its owner takes
// the lanes in turn and does all I/O itself, in order. A goroutine ends with its
// block, so an owner that is abandoned leaves nothing running.
type lane struct {
	work sync.WaitGroup
	header
	block []byte // the header and the body
	state []byte
	err   error

	packed, unpacked []byte // buffers for the steps between the two
	encoder          *zstd.Encoder
	decoder          *zstd.Decoder
}

// newLanes returns one lane for the owner to fill or empty, and some to keep other
// processors busy. A few outrun most disks, and the node has other work to do.
// Raft's layout leaves them nothing to do.
func (c codec) newLanes() []lane {
	if c.Container == nil {
		return make([]lane, 1)
	}
	return make([]lane, 1+min(runtime.GOMAXPROCS(0), 4))
}

// encode makes l.block from l.state, l.position and l.flags.
func (l *lane) encode(c codec) (err error) {
	body := l.state
	if c.Compressed && len(body) > 0 {
		if l.encoder == nil {
			l.encoder, err = zstd.NewWriter(nil,
				zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(maxBlock))
			if err != nil {
				return err
			}
		}
		l.packed = l.encoder.EncodeAll(body, l.packed[:0])
		if len(l.packed) < len(body) {
			body = l.packed
			l.flags |= flagCompressed
		}
	}
	l.length, l.stored = uint32(len(l.state)), uint32(len(body))+c.overhead()
	l.block = l.appendTo(l.block[:0])
	if c.Sealed {
		l.block = c.cipher.Seal(slices.Grow(l.block, int(l.stored)), body, c.bound(l.block))
	} else {
		l.block = append(l.block, body...)
	}
	le.PutUint32(l.block, c.checksum(l.header, l.block))
	return nil
}

// plausible reports whether a writer could have made h. It bounds what is allocated
// for a block whose checksum is not yet known to be right.
func (c codec) plausible(h header) bool {
	switch h.flags {
	case 0:
		return 0 < h.length && h.length <= maxBlock && h.stored == h.length+c.overhead()
	case flagCompressed:
		return c.Compressed && h.length <= maxBlock && c.overhead() < h.stored && h.stored < h.length+c.overhead()
	case flagEnd:
		return h.length == 0 && h.stored == c.overhead()
	}
	return false
}

// decode checks l.block, whose header is plausible, and sets l.state. If it stops
// after the checksum, the state is empty.
func (l *lane) decode(c codec) (err error) {
	l.state = nil
	if le.Uint32(l.block) != c.checksum(l.header, l.block) {
		return errors.New("a block does not match its checksum")
	}
	if c.Sealed && c.cipher == nil || c.skim && l.flags != flagEnd {
		return nil
	}
	body := l.block[headerSize:]
	if c.Sealed {
		l.packed, err = c.cipher.Open(l.packed[:0], body, c.bound(l.block))
		if err != nil {
			return err
		}
		body = l.packed
	}
	if l.flags == flagCompressed {
		body, err = l.decompress(body)
		if err != nil {
			return err
		}
	}
	l.state = body
	return nil
}

func (l *lane) decompress(body []byte) (state []byte, err error) {
	if l.decoder == nil {
		l.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBlock))
		if err != nil {
			return nil, err
		}
	}
	// The decoder copies in wide strides only if there is room to overshoot.
	const slack = 64
	l.unpacked, err = l.decoder.DecodeAll(body, slices.Grow(l.unpacked[:0], int(l.length)+slack))
	if err != nil || len(l.unpacked) != int(l.length) {
		return nil, errors.New("a block does not decompress to the length that it claims")
	}
	return l.unpacked, nil
}
