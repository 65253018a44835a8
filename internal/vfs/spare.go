package vfs

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// Raft survives a failed append, but not a failed read, truncation or write of its term. So
// when the process has no free descriptor, those borrow one that was kept for them. Another
// goroutine may take it first, and then they wait.

const (
	descriptorPoll = 5 * time.Millisecond
	// descriptorWait is bounded so that raft, whose Shutdown waits for the call, can be stopped.
	descriptorWait = 30 * time.Second
)

// Exhausted reports whether err says that the process or the system has no free descriptor.
func Exhausted(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Wait is one caller's wait for a descriptor. The zero value has no spare to borrow.
type Wait struct {
	spare *Spare
	start time.Time
}

// Again reports whether to repeat the call that gave err, which is for up to half a minute while it
// finds no free descriptor. The spare is set free from the first such error until Again reports false.
func (w *Wait) Again(err error) bool {
	switch waiting := !w.start.IsZero(); {
	case !waiting && !Exhausted(err):
		return false
	case !waiting:
		w.start = time.Now()
		w.spare.addBorrowers(1)
	case !Exhausted(err) || time.Since(w.start) >= descriptorWait:
		w.start = time.Time{}
		w.spare.addBorrowers(-1)
		return false
	default:
		time.Sleep(descriptorPoll)
	}
	return true
}

// Spare is a descriptor that is kept to be lent. The zero value has none.
type Spare struct {
	mu        sync.Mutex
	kept      bool
	borrowers int
	file      *os.File // nil while it is lent, or if it could not be had back
}

// Keep takes a descriptor until Close, if fsys is the real file system.
func (s *Spare) Keep(fsys FS) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, s.kept = asOS(fsys)
	s.adjustLocked()
}

// Refill takes a descriptor in place of one that was lent and lost.
func (s *Spare) Refill() { s.addBorrowers(0) }

// Wait returns a Wait that borrows from s.
func (s *Spare) Wait() Wait { return Wait{spare: s} }

// Close gives the descriptor up.
func (s *Spare) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = false
	s.adjustLocked()
}

func (s *Spare) addBorrowers(n int) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.borrowers += n
	s.adjustLocked()
}

func (s *Spare) adjustLocked() {
	wanted := s.kept && s.borrowers == 0
	switch {
	case wanted && s.file == nil:
		s.file, _ = OS{}.dir.open(os.DevNull, os.O_RDONLY) // without it, a Wait only waits
	case !wanted && s.file != nil:
		_ = s.file.Close() // nothing was written
		s.file = nil
	}
}
