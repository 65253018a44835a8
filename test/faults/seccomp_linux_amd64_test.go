package faults

import (
	"bytes"
	"io"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

// systemService is the part of systemd 252's @system-service that a Go program with files needs.
// Before you add a call, look for it with "systemd-analyze syscall-filter".
var systemService = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_LSEEK,
	unix.SYS_CLOSE, unix.SYS_OPENAT, unix.SYS_FCNTL, unix.SYS_FLOCK, unix.SYS_IOCTL, unix.SYS_DUP, unix.SYS_DUP3,
	unix.SYS_PIPE2, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FSTATFS, unix.SYS_STATFS,
	unix.SYS_GETDENTS64, unix.SYS_GETCWD, unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2,
	unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_LINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_FCHMOD,
	unix.SYS_FCHMODAT, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_FALLOCATE, unix.SYS_FTRUNCATE, unix.SYS_FSYNC,
	unix.SYS_FDATASYNC, unix.SYS_SYNC_FILE_RANGE, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT,
	unix.SYS_MADVISE, unix.SYS_BRK, unix.SYS_MLOCK, unix.SYS_MUNLOCK, unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_EXIT,
	unix.SYS_EXIT_GROUP, unix.SYS_FUTEX, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SET_ROBUST_LIST,
	unix.SYS_RSEQ, unix.SYS_ARCH_PRCTL, unix.SYS_PRCTL, unix.SYS_PRLIMIT64, unix.SYS_GETRLIMIT, unix.SYS_RT_SIGACTION,
	unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL, unix.SYS_RESTART_SYSCALL,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
	unix.SYS_UNAME, unix.SYS_GETRANDOM, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME,
	unix.SYS_GETTIMEOFDAY, unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2,
	unix.SYS_FADVISE64,
}

// confine makes any other call kill the process, as SystemCallFilter does.
func confine(t *testing.T) {
	const compare, verdict = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range systemService {
		filter = append(filter,
			unix.SockFilter{Code: compare, K: call, Jf: 1}, unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_ALLOW})
	}
	filter = append(filter, unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_KILL_PROCESS})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	thread, _, errno := unix.Syscall(
		unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 || thread != 0 {
		t.Skipf("no seccomp filter can be set: %v", errno)
	}
}

func TestANodeRunsUnderSystemdsFilterForServices(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		dir, ok := inChild()
		if !ok {
			output, err := child(t, t.TempDir()).CombinedOutput()
			adoptVerdict(t, output, err)
			return
		}
		confine(t)
		keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{7}, 32))
		require.NoError(t, err)
		path, want := filepath.Join(dir, "raft.db"), span(1, 40, 1, 20<<10)
		opts.LockSpares, opts.Keys = true, keys

		store, err := lowtide.Open(path, opts)
		require.NoError(t, err)
		for _, entry := range want {
			require.NoError(t, store.StoreLog(entry))
		}
		require.NoError(t, store.SetUint64(termKey, 2))
		require.NoError(t, store.Set([]byte("large"), make([]byte, 100<<10)))
		require.NoError(t, store.DeleteRange(1, 20))
		require.NoError(t, store.Purge(t.Context()))
		require.NoError(t, store.Verify(t.Context()))
		require.NoError(t, store.Close())

		require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{KeyWrapper: keys}))
		require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
		store, err = lowtide.Open(path, opts)
		require.NoError(t, err)
		var got raft.Log
		require.NoError(t, store.GetLog(30, &got))
		require.Equal(t, want[29].Data, got.Data)
		require.Equal(t, uint64(40), store.Stats().LastIndex)
		require.NoError(t, store.Close())

		snapshots, err := snapstore.Open(dir, snapstore.Options{Retain: 1, Compress: true, Keys: keys})
		require.NoError(t, err)
		for index := range uint64(2) {
			_, transport := raft.NewInmemTransport("a")
			sink, err := snapshots.Create(1, 30+index, 1, raft.Configuration{}, 1, transport)
			require.NoError(t, err)
			_, err = sink.Write(got.Data)
			require.NoError(t, err)
			require.NoError(t, sink.Close())
			_, state, err := snapshots.Open(sink.ID())
			require.NoError(t, err)
			restored, err := io.ReadAll(state)
			require.NoError(t, err)
			require.Equal(t, got.Data, restored)
			require.NoError(t, state.Close())
		}
	})
}
