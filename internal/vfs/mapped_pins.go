package vfs

import (
	"sync"
	"unsafe"
)

const pinBits = 3

// pins is a read-write lock in several parts. A reader takes one, so that
// readers on different processors seldom write to the same cache line.
type pins [1 << pinBits]struct {
	_ [40]byte
	sync.RWMutex
}

// pin locks p for reading, and returns the part to unlock.
func (p *pins) pin() *sync.RWMutex {
	// The address of a local tells goroutines apart, well enough and for free.
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) >> 11
	part := &p[stack*0x9e3779b97f4a7c15>>(64-pinBits)].RWMutex
	part.RLock()
	return part
}

func (p *pins) Lock() {
	for i := range p {
		p[i].Lock()
	}
}

func (p *pins) TryLock() bool {
	for i := range p {
		if !p[i].TryLock() {
			p.unlock(i)
			return false
		}
	}
	return true
}

func (p *pins) Unlock() { p.unlock(len(p)) }

func (p *pins) unlock(parts int) {
	for i := range parts {
		p[i].Unlock()
	}
}
