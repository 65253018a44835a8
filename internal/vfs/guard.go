package vfs

import (
	"errors"
	"runtime/debug"
)

// ErrFault reports that the kernel could not supply a page of a mapping: the
// file was cut short, the disk failed, or it is full.
var ErrFault = errors.New("memory fault in a mapped file")

// Guard runs touch and turns a fault in a mapping into ErrFault.
func Guard(touch func()) (err error) {
	before, returned := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if returned {
			return
		}
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			panic(cause) // a bug in touch, not the disk's doing
		}
	}()
	touch()
	returned = true
	return nil
}
