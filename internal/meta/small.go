package meta

import (
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/pair"
)

// small is one of the two files with its payload decoded.
type small[T interface{ Append([]byte) []byte }] struct {
	spec   pair.Spec
	decode func([]byte) (T, error)
	value  atomic.Pointer[T] // immutable

	readSize int64 // the file's size when it was read

	mu   sync.Mutex
	file *pair.File // nil when read-only
}

func (s *small[T]) create(id uint64) (err error) {
	s.file, err = pair.Create(s.spec, id, format.BlockSize, (*s.value.Load()).Append(nil))
	return err
}

func (s *small[T]) read() (pair.Image, error) {
	image, err := pair.Read(s.spec)
	if err != nil {
		return image, err
	}
	value, err := s.decode(image.Payload)
	if err != nil {
		return image, errs.Corrupt(s.spec.Path, format.ImageHeaderSize, "its payload does not decode")
	}
	s.value.Store(&value)
	s.readSize = 2 * image.Capacity
	return image, nil
}

// update lets change edit a shallow copy of the value. If it reports a change,
// the copy is made durable and then visible.
func (s *small[T]) update(change func(*T) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return errs.ErrReadOnly
	}
	value := *s.value.Load()
	if !change(&value) {
		return nil
	}
	if err := s.file.Update(value.Append(nil)); err != nil {
		return err
	}
	s.value.Store(&value)
	return nil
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
