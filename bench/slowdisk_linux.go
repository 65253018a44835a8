package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// withSlowFlushes calls f on a thread whose flushes take delay longer, as do those of any
// process that it starts. A flush waits in the kernel, as it does for a slow disk, and no
// other call is touched: see seccomp_unotify(2). strace would not do, since it stops a
// thread at every call until that thread's first flush, and Go's monitor never flushes.
func withSlowFlushes(delay time.Duration, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, because the filter cannot be taken off
		listener, err := interceptFlushes()
		if err != nil {
			result <- fmt.Errorf("intercept flushes, which needs Linux 5.19 and seccomp: %w", err)
			return
		}
		go func() {
			defer unix.Close(listener) // from then on, flushes fail
			err := releaseFlushes(listener, delay)
			if err != nil {
				fmt.Fprintln(os.Stderr, "bench: delay flushes:", err)
			}
		}()
		result <- f()
	}()
	return <-result
}

// interceptFlushes makes each flush of this thread wait for an answer on the listener.
func interceptFlushes() (listener int, err error) {
	const equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: equals, K: unix.SYS_FSYNC, Jt: 2},
		{Code: equals, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	if err != nil {
		return 0, err
	}
	// Without the second flag, a signal would start a flush's wait all over.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// These are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	flushNotice struct {
		id uint64
		_  [72]byte
	}
	flushAnswer struct {
		id    uint64
		_     [12]byte
		flags uint32
	}
)

// releaseFlushes lets each flush go on delay after it came, until no thread is left that
// could send one. It sleeps in ppoll, because Go's timers can be a millisecond late.
func releaseFlushes(listener int, delay time.Duration) error {
	type flush struct {
		id  uint64
		due time.Time
	}
	var held []flush
	for {
		var timeout *unix.Timespec
		if len(held) > 0 {
			timeout = new(unix.NsecToTimespec(max(0, time.Until(held[0].due).Nanoseconds())))
		}
		poll := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Ppoll(poll, timeout, nil)
		switch {
		case err != nil:
		case poll[0].Revents&unix.POLLHUP != 0:
			return nil
		case poll[0].Revents&unix.POLLIN != 0:
			var notice flushNotice
			err = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&notice))
			if err == nil {
				held = append(held, flush{notice.id, time.Now().Add(delay)})
			}
		case len(held) > 0 && time.Until(held[0].due) <= 0:
			answer := flushAnswer{id: held[0].id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			err = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
			if !errors.Is(err, unix.EINTR) {
				held = held[1:]
			}
		}
		// ENOENT means that the flush is no longer waiting.
		if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg))
	if errno != 0 {
		return errno
	}
	return nil
}
