//go:build amd64 || arm64

package volumes

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	fusefs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// volume describes a FUSE mount of a local directory. Like NFS, it passes locks
// on files through to that directory, and leaves locks on directories to the
// kernel, where another mount does not see them.
type volume struct {
	Backing, Dir string

	// LockNeedsWrite refuses an exclusive lock to a read-only descriptor, as NFS does.
	LockNeedsWrite bool
	// KeepsOpenFiles refuses to rename what is open or holds an open file, as SMB does.
	KeepsOpenFiles bool
	// FlushDir, Allocate, Exchange and Statfs are how those calls fail, if they do.
	FlushDir, Allocate, Exchange, Statfs syscall.Errno
	// Sizes, if set, is the answer to statfs.
	Sizes *fuse.StatfsOut
	// Gate names a file. A read that finds it renames it to Gate.held, and waits until
	// that is removed. After ten seconds it removes it itself.
	Gate string
}

const volumeVariable = "LOWTIDE_TEST_VOLUME"

// TestMain serves a volume when mount starts it to. The server needs a process of
// its own: a goroutine that waits for a mapped page cannot be stopped for the
// collector, which would have stopped the server.
func TestMain(m *testing.M) {
	text, ok := os.LookupEnv(volumeVariable)
	if !ok {
		os.Exit(m.Run())
	}
	if err := serve(text); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// mount mounts v until the test ends, and returns where.
func (v volume) mount(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("a FUSE mount takes a process of its own")
	}
	if v.Backing == "" {
		v.Backing = t.TempDir()
	}
	v.Dir = t.TempDir()
	text, err := json.Marshal(v)
	require.NoError(t, err)
	program, err := os.Executable()
	require.NoError(t, err)
	server := exec.Command(program)
	server.Env = append(os.Environ(), volumeVariable+"="+string(text), "GORACE=atexit_sleep_ms=0")
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	input, err := server.StdinPipe()
	require.NoError(t, err)
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	if err := server.Start(); err != nil {
		t.Skipf("the FUSE server cannot be started here: %v", err)
	}
	t.Cleanup(func() { _, _ = input.Close(), server.Wait() })
	if answer, _ := bufio.NewReader(output).ReadString('\n'); answer != "mounted\n" {
		t.Skipf("FUSE cannot be mounted here: %s", strings.TrimSpace(answer))
	}
	return v.Dir
}

// serve runs until its input ends, which happens however the test ends.
func serve(text string) error {
	q := &quirks{}
	if err := json.Unmarshal([]byte(text), &q.volume); err != nil {
		return err
	}
	root, err := fusefs.NewLoopbackRoot(q.volume.Backing)
	if err != nil {
		return err
	}
	q.RawFileSystem = fusefs.NewNodeFS(root, &fusefs.Options{})
	server, err := fuse.NewServer(q, q.volume.Dir, &fuse.MountOptions{
		DirectMountStrict: true, EnableLocks: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	})
	if err != nil {
		return err
	}
	go server.Serve()
	if err = server.WaitMount(); err == nil {
		fmt.Println("mounted")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	_ = unix.Unmount(q.volume.Dir, unix.MNT_DETACH)
	return err
}

// quirks gives a plain loopback file system the faults of a volume.
type quirks struct {
	fuse.RawFileSystem
	volume   volume
	readOnly sync.Map // of file handles
}

func (q *quirks) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	status := q.RawFileSystem.Open(cancel, in, out)
	if status.Ok() && in.Flags&unix.O_ACCMODE == unix.O_RDONLY {
		q.readOnly.Store(out.Fh, true)
	}
	return status
}

func (q *quirks) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	q.readOnly.Delete(in.Fh)
	q.RawFileSystem.Release(cancel, in)
}

func (q *quirks) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if held := q.volume.Gate + ".held"; os.Rename(q.volume.Gate, held) == nil {
		for start := time.Now(); time.Since(start) < 10*time.Second && unix.Access(held, unix.F_OK) == nil; {
			time.Sleep(time.Millisecond)
		}
		_ = os.Remove(held)
	}
	return q.RawFileSystem.Read(cancel, in, buf)
}

func (q *quirks) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	if _, readOnly := q.readOnly.Load(in.Fh); readOnly && q.volume.LockNeedsWrite && in.Lk.Typ == unix.F_WRLCK {
		return fuse.EBADF
	}
	return q.RawFileSystem.SetLk(cancel, in)
}

func (q *quirks) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	return fuse.Status(q.volume.FlushDir)
}

func (q *quirks) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if q.volume.Allocate != 0 {
		return fuse.Status(q.volume.Allocate)
	}
	return q.RawFileSystem.Fallocate(cancel, in)
}

func (q *quirks) Rename(cancel <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if q.volume.Exchange != 0 && in.Flags != 0 {
		return fuse.Status(q.volume.Exchange)
	}
	if q.volume.KeepsOpenFiles && staysOpen(from) {
		return fuse.EACCES
	}
	return q.RawFileSystem.Rename(cancel, in, from, to)
}

// staysOpen reports whether the server has a file open that is called name, or is in
// a directory of that name. It waits a while, since it hears of a close only later.
func staysOpen(name string) bool {
	isOpen := func(descriptor string) bool {
		path, _ := os.Readlink(descriptor)
		info, err := os.Stat(descriptor)
		return err == nil && info.Mode().IsRegular() && strings.Contains(path+"/", "/"+name+"/")
	}
	for range 50 {
		if descriptors, _ := filepath.Glob("/proc/self/fd/*"); !slices.ContainsFunc(descriptors, isOpen) {
			return false
		}
		time.Sleep(5 * time.Millisecond)
	}
	return true
}

func (q *quirks) StatFs(cancel <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	switch {
	case q.volume.Statfs != 0:
		return fuse.Status(q.volume.Statfs)
	case q.volume.Sizes != nil:
		*out = *q.volume.Sizes
		return fuse.OK
	}
	return q.RawFileSystem.StatFs(cancel, in, out)
}
