package meta

import (
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// small is one of the two files with its payload decoded.
type small[T interface{ Append([]byte) []byte }] struct {
	value atomic.Pointer[T] // immutable
	flags atomic.Uint64     // a format.Flags

	mu   sync.Mutex
	file *Pair
}

// read loads the file, for reading only until resume.
func (s *small[T]) read(spec PairSpec, decode func([]byte) (T, error)) error {
	image, err := ReadPair(spec)
	if err != nil {
		return err
	}
	value, err := decode(image.Payload)
	if err != nil {
		return errs.Corrupt(spec.Path, format.ImageHeaderSize, "its payload does not decode")
	}
	s.file = readOnlyPair(spec, image)
	s.value.Store(&value)
	s.flags.Store(uint64(image.Flags))
	return nil
}

func (s *small[T]) resume() error {
	file, err := ResumePair(s.file.spec, s.file.now)
	if err == nil {
		s.file = file
	}
	return err
}

// update lets change edit a shallow copy of the value, and makes that durable and then
// visible. The file gains flags in the same write.
func (s *small[T]) update(flags format.Flags, change func(*T)) error {
	return s.write(flags, change, s.file.update)
}

// updateAll is update, and leaves the earlier value in no image on the disk.
func (s *small[T]) updateAll(flags format.Flags, change func(*T)) error {
	if err := s.update(flags, change); err != nil {
		return err
	}
	return s.do((*Pair).rewrite)
}

// replace is update into a new file of the given capacity.
func (s *small[T]) replace(flags format.Flags, capacity int64, change func(*T)) error {
	return s.write(flags, change, func(flags format.Flags, payload []byte) error {
		return s.file.replace(flags, capacity, payload)
	})
}

func (s *small[T]) write(flags format.Flags, change func(*T), put func(format.Flags, []byte) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	value := *s.value.Load()
	change(&value)
	flags |= s.file.now.Flags
	if err := put(flags, value.Append(nil)); err != nil {
		return err
	}
	s.value.Store(&value)
	s.flags.Store(uint64(flags))
	return nil
}

// do makes a call on the file, beside no update.
func (s *small[T]) do(call func(*Pair) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return call(s.file)
}
