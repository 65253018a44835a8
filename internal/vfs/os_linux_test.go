package vfs

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// resident counts the pages of the nth window that are in memory.
func resident(view osMapping, window int) (count int) {
	var pages [pagedWindow / pagedBlock]byte
	start := unsafe.Pointer(&view[window*pagedWindow])
	_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(start), pagedWindow, uintptr(unsafe.Pointer(&pages))) // an error counts none
	for _, page := range pages {
		count += int(page & 1)
	}
	return count
}

func TestWarmingReadsWhatIsNotInMemory(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, _ string) {
		const windows = 16
		require.NoError(t, Zero(f, 0, windows*pagedWindow))
		require.NoError(t, f.Sync("fill"))
		require.NoError(t, f.unmap())
		f.tried = false
		require.NoError(t, unix.Fadvise(int(f.file.Fd()), windows/2*pagedWindow, 0, unix.FADV_DONTNEED))
		view, err := mapWhole(f.file, false)
		require.NoError(t, err)
		defer view.Close()
		cold := resident(view, windows-1) == 0
		_ = unix.Madvise(view[(windows-1)*pagedWindow:], unix.MADV_POPULATE_READ)
		if !cold || resident(view, windows-1) == 0 {
			t.Skip("this system keeps the file in memory, or cannot wait for it to be read")
		}

		require.NoError(t, f.Warm(false))
		for window := range windows {
			require.Equal(t, pagedWindow/unix.Getpagesize(), resident(view, window), "window %d", window)
		}
	})
}
