package meta

import (
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// small is one of the two files with its payload decoded.
type small[T interface{ Append([]byte) []byte }] struct {
	spec   PairSpec
	decode func([]byte) (T, error)
	value  atomic.Pointer[T] // immutable
	flags  atomic.Uint64     // a format.Flags

	readSize int64 // the file's size when it was read

	mu   sync.Mutex
	file *Pair // nil when read-only
}

func (s *small[T]) create(id uint64) (err error) {
	s.file, err = CreatePair(s.spec, id, format.BlockSize, (*s.value.Load()).Append(nil))
	return err
}

func (s *small[T]) read() (Image, error) {
	image, err := ReadPair(s.spec)
	if err != nil {
		return image, err
	}
	value, err := s.decode(image.Payload)
	if err != nil {
		return image, errs.Corrupt(s.spec.Path, format.ImageHeaderSize, "its payload does not decode")
	}
	s.value.Store(&value)
	s.flags.Store(uint64(image.Flags))
	s.readSize = 2 * image.Capacity
	return image, nil
}

// update lets change edit a shallow copy of the value. If it reports a change,
// the copy is made durable and then visible.
func (s *small[T]) update(change func(*T) bool) error { return s.write(0, change, (*Pair).Update) }

// updateUnder is update and raise at once.
func (s *small[T]) updateUnder(flags format.Flags, change func(*T) bool) error {
	return s.write(flags, change, (*Pair).Update)
}

// raise makes flags durable, in addition to those that the file has.
func (s *small[T]) raise(flags format.Flags) error {
	return s.write(flags, func(*T) bool { return false }, (*Pair).Update)
}

// replace is update and raise at once, into a new file of the given capacity.
func (s *small[T]) replace(flags format.Flags, capacity int64, change func(*T)) error {
	return s.write(flags,
		func(value *T) bool { change(value); return true },
		func(file *Pair, payload []byte) error { return file.Replace(capacity, payload) })
}

func (s *small[T]) write(flags format.Flags, change func(*T) bool, put func(*Pair, []byte) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return errs.ErrReadOnly
	}
	value, had := *s.value.Load(), format.Flags(s.flags.Load())
	if !change(&value) && had.Has(flags) {
		return s.file.Level() // the caller counts on the value as if it had been written
	}
	s.file.SetFlags(had | flags)
	if err := put(s.file, value.Append(nil)); err != nil {
		return err
	}
	s.value.Store(&value)
	s.flags.Store(uint64(had | flags))
	return nil
}

// level makes the value as safe as an update would, or returns the error that one would
// start with.
func (s *small[T]) level() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return errs.ErrReadOnly
	}
	return s.file.Level()
}

func (s *small[T]) size() int64 {
	if s.file == nil {
		return s.readSize
	}
	return s.file.Size()
}

func (s *small[T]) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
