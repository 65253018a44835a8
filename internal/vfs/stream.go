package vfs

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
)

const (
	// streamPart is how much of a stream is gathered before it is written.
	streamPart = 2 << 20
	// streamWrite is the most in one system call. Linux sizes the cache's pages by the write, and a
	// virtual machine may have given its large free pages back to the host, which makes them slow.
	streamWrite = 32 << 10
)

// Stream fills a long file from start to end. On a real file it writes one part, and starts
// that on its way to the disk, while its owner fills the next. So an error comes with a later call,
// and the flush at the end has little left to do. A goroutine ends with its part.
type Stream struct {
	file File // nil for Eagerly
	out  io.Writer
	disk *os.File // nil if writes are only passed on

	filling, writing []byte
	work             sync.WaitGroup
	err              error
}

// CreateStream creates a file that must not exist yet.
func CreateStream(fsys FS, name string) (*Stream, error) {
	file, err := fsys.Open(name, Create)
	if err != nil {
		return nil, err
	}
	s := &Stream{file: file, out: io.NewOffsetWriter(file, 0)}
	if disk, ok := file.(*osFile); ok {
		s.disk = disk.file
	}
	return s, nil
}

// Eagerly calls write with out, or if that is a regular file, with a Stream to it.
func Eagerly(out io.Writer, write func(io.Writer) error) error {
	file, ok := out.(*os.File)
	if !ok {
		return write(out)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return write(out)
	}
	s := &Stream{out: file, disk: file}
	defer s.work.Wait()
	if err := write(s); err != nil {
		return err
	}
	return s.drain()
}

func (s *Stream) Write(p []byte) (written int, err error) {
	if s.disk == nil {
		return s.out.Write(p)
	}
	for {
		n := min(len(p)-written, streamPart-len(s.filling))
		s.filling = append(s.filling, p[written:written+n]...)
		if len(s.filling) < streamPart {
			return len(p), nil
		}
		s.work.Wait()
		if s.err != nil {
			return written, s.err
		}
		written += n
		s.filling, s.writing = s.writing[:0], s.filling
		s.work.Go(func() {
			s.put(s.writing)
			startFlush(s.disk, 0, 0)
		})
	}
}

func (s *Stream) put(part []byte) {
	for piece := range slices.Chunk(part, streamWrite) {
		if s.err == nil {
			_, s.err = s.out.Write(piece)
		}
	}
}

func (s *Stream) drain() error {
	s.work.Wait()
	s.put(s.filling)
	return s.err
}

// Finish makes all that was written durable, and closes the file.
func (s *Stream) Finish(why Flush) error {
	err := s.drain()
	if err == nil {
		err = s.file.Sync(why)
	}
	return errors.Join(err, s.Close())
}

// Close gives the file up. After Finish it does nothing.
func (s *Stream) Close() error {
	s.work.Wait()
	file := s.file
	if file == nil {
		return nil
	}
	s.file = nil
	return file.Close()
}
