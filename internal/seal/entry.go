package seal

import (
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

const (
	// rangeBits sets how many consecutive indexes share a cipher. One may seal 2³²
	// messages, so each of them can be overwritten a thousand times.
	rangeBits     = 22
	cachedCiphers = 16

	// maxPooled is the largest buffer that is kept for the next batch.
	maxPooled = 32 << 20
)

type rangeCipher struct {
	*Cipher
	number uint64
}

func (k *openKey) cipherFor(index uint64) *Cipher {
	number := index >> rangeBits
	cached := &k.ciphers[number%cachedCiphers]
	c := cached.Load()
	if c == nil || c.number != number {
		c = &rangeCipher{k.Derive("entry", number), number}
		cached.Store(c)
	}
	return c.Cipher
}

// shape says how to divide an opened entry. Its lowest bit is set if Data is not nil. The
// others are zero if Extensions is nil, and otherwise one more than its length.
type shape uint32

func shapeOf(entry *raft.Log) (s shape) {
	if entry.Extensions != nil {
		s = shape(len(entry.Extensions)+1) << 1
	}
	if entry.Data != nil {
		s |= 1
	}
	return s
}

func shapeIn(sealed []byte) shape { return shape(le.Uint32(sealed[markerSize:])) }

func (s shape) extensions() int { return max(0, int(s>>1)-1) }

// binding is an entry's additional data: all that describes it, and nothing of its place.
type binding [8 + 8 + 8 + 4 + 4 + 1]byte

func (b *binding) of(entry *raft.Log, s shape) []byte {
	le.PutUint64(b[0:], entry.Index)
	le.PutUint64(b[8:], entry.Term)
	le.PutUint64(b[16:], uint64(entry.AppendedAt.Unix()))
	le.PutUint32(b[24:], uint32(entry.AppendedAt.Nanosecond()))
	le.PutUint32(b[28:], uint32(s))
	b[32] = byte(entry.Type)
	return b[:]
}

// staysClear is true for membership entries, which tools read and write without a key.
func staysClear(entry *raft.Log) bool { return format.SetsMembership(entry.Type) }

// Plain reports whether a stored entry is of a kind that is sealed, and is not.
func (r *KeyRing) Plain(stored *raft.Log) bool { return !staysClear(stored) && !r.Sealed(stored.Data) }

// Buffer is the memory of one sealed batch.
type Buffer struct {
	bytes   []byte
	entries []raft.Log
	list    []*raft.Log
	binding binding
}

var (
	buffers  = sync.Pool{New: func() any { return new(Buffer) }}
	bindings = sync.Pool{New: func() any { return new(binding) }}
)

// Release ends the use of the batch. b may be nil.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	clear(b.list)
	if cap(b.bytes) <= maxPooled {
		buffers.Put(b)
	}
}

// SealBatch returns the stored form of a batch, which is valid until the Buffer is
// released. The entries that it was given are not changed. A nil Sealer returns the batch as it is.
func (s *Sealer) SealBatch(batch logstate.Batch) (logstate.Batch, *Buffer, error) {
	if s == nil {
		return batch, nil, nil
	}
	size, count := int64(0), len(batch.Entries)
	for _, entry := range batch.Entries {
		if !staysClear(entry) {
			size += int64(len(entry.Data)+len(entry.Extensions)) + format.SealOverhead
			batch.Bytes += format.SealOverhead
		}
	}
	if batch.Bytes > format.MaxBatch {
		return batch, nil, fmt.Errorf("the batch is %w once it is encrypted: the limit is 2 GiB", errs.ErrTooLarge)
	}
	b := buffers.Get().(*Buffer)
	b.bytes = slices.Grow(b.bytes[:0], int(size))
	b.entries = slices.Grow(b.entries[:0], count)[:count]
	b.list = append(b.list[:0], batch.Entries...)
	for i, entry := range batch.Entries {
		if staysClear(entry) {
			continue
		}
		s.sealEntry(b, entry, &b.entries[i])
		b.list[i] = &b.entries[i]
	}
	batch.Entries = b.list
	return batch, b, nil
}

// SealStored seals an entry that was read from the store, if it is plain, or under an older data
// key while the ring is Rekeying. It reports whether it did. It refuses what OpenEntry does.
func (s *Sealer) SealStored(entry *raft.Log) (bool, error) {
	key := s.keyOf(entry.Data)
	if staysClear(entry) || key == 0 || key > 0 && !s.Rekeying {
		return false, nil
	}
	if err := s.OpenEntry(entry); err != nil {
		return false, err
	}
	b := Buffer{bytes: make([]byte, 0, len(entry.Data)+len(entry.Extensions)+format.SealOverhead)}
	s.sealEntry(&b, entry, entry)
	return true, nil
}

// sealEntry sets stored to the sealed form of entry. Its Data goes to the end of b.bytes,
// which has the room.
func (s *Sealer) sealEntry(b *Buffer, entry, stored *raft.Log) {
	start, shape, plain := len(b.bytes), shapeOf(entry), entry.Data
	b.bytes = le.AppendUint32(append(b.bytes, s.marker[:]...), uint32(shape))
	if len(entry.Extensions) > 0 { // the two are joined where the result will be
		plain = append(append(b.bytes[len(b.bytes):], entry.Data...), entry.Extensions...)
	}
	b.bytes = s.keys[0].cipherFor(entry.Index).Seal(b.bytes, plain, b.binding.of(entry, shape))
	*stored = raft.Log{
		Index: entry.Index, Term: entry.Term, Type: entry.Type, AppendedAt: entry.AppendedAt, Data: b.bytes[start:],
	}
}

// OpenEntry makes a stored entry what it was when it was given. It allocates nothing.
func (s *Sealer) OpenEntry(entry *raft.Log) error {
	if s == nil {
		return nil
	}
	key := s.keyOf(entry.Data)
	if key < 0 {
		if staysClear(entry) || s.Mixed && entry.Index <= s.PlainThrough {
			return nil
		}
		return errPlain
	}
	shape, sealed := shapeIn(entry.Data), entry.Data[headerSize:]
	bound := bindings.Get().(*binding) // on the stack it would escape
	plain, err := s.keys[key].cipherFor(entry.Index).Open(sealed[:0], sealed, bound.of(entry, shape))
	bindings.Put(bound)
	if err != nil || entry.Extensions != nil {
		return errAltered
	}
	split := len(plain) - shape.extensions()
	entry.Data = nil
	if shape&1 != 0 {
		entry.Data = plain[:split:split]
	}
	if shape>>1 != 0 {
		entry.Extensions = slices.Clip(plain[split:])
	}
	return nil
}
