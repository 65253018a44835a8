package migrations

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

// steppedDisk is the real disk, which bolt needs, with a hook before each change.
// Changes are made one at a time, so the hook sees the disk at rest.
type steppedDisk struct {
	vfs.OS
	exchange bool
	before   func(step string) error
	mu       sync.Mutex
}

// quickDisk spares the tests the time of flushes.
func quickDisk() vfs.FS {
	return &steppedDisk{exchange: true, before: func(string) error { return nil }}
}

func (d *steppedDisk) step(name string, change func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.before(name); err != nil {
		return err
	}
	return change()
}

func (d *steppedDisk) Mkdir(name string) error {
	return d.step("mkdir", func() error { return d.OS.Mkdir(name) })
}

func (d *steppedDisk) Remove(name string) error {
	return d.step("remove", func() error { return d.OS.Remove(name) })
}

func (d *steppedDisk) Rename(from, to string) error {
	return d.step("rename to "+filepath.Base(to), func() error { return d.OS.Rename(from, to) })
}

func (d *steppedDisk) Exchange(a, b string) error {
	if !d.exchange {
		return errors.ErrUnsupported
	}
	return d.step("exchange", func() error { return d.OS.Exchange(a, b) })
}

// No power is cut here, so a flush need not reach the disk.
func (d *steppedDisk) SyncDir(_ string, why vfs.Flush) error {
	return d.step(string(why), func() error { return nil })
}

func (d *steppedDisk) Open(name string, mode vfs.Mode) (f vfs.File, err error) {
	err = d.step("open", func() error { f, err = d.OS.Open(name, mode); return err })
	if err != nil {
		return nil, err
	}
	return steppedFile{f, d}, nil
}

type steppedFile struct {
	vfs.File
	disk *steppedDisk
}

func (f steppedFile) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.disk.step("write", func() error { n, err = f.File.WriteAt(p, off); return err })
	return n, err
}

func (f steppedFile) Allocate(size int64) error {
	return f.disk.step("allocate", func() error { return f.File.Allocate(size) })
}

func (f steppedFile) Sync(why vfs.Flush) error {
	return f.disk.step(string(why), func() error { return nil })
}

func eachWay(t *testing.T, test func(t *testing.T, d direction, exchange bool)) {
	eachDirection(t, func(t *testing.T, d direction) {
		t.Run("by exchange", func(t *testing.T) {
			if err := (vfs.OS{}).Exchange(t.TempDir(), t.TempDir()); err != nil {
				t.Skip(err)
			}
			test(t, d, true)
		})
		t.Run("by two renames", func(t *testing.T) { test(t, d, false) })
	})
}

// requireSurvived checks each thing that may come next, on its own copy of what
// an interrupted migration left.
func (s state) requireSurvived(t *testing.T, d direction, exchange bool, left tree) {
	t.Helper()
	for _, opts := range []lowtide.Options{{ReadOnly: true}, {}} {
		path := left.plant(t)
		store, err := storetest.Open(path, opts, storetest.Env{FS: quickDisk()})
		switch {
		case err == nil:
			s.requireIn(t, store)
		case errors.Is(err, lowtide.ErrNotStore):
			s.requireIn(t, openBolt(t, path))
		default:
			require.True(t, opts.ReadOnly && !exchange, err)
			require.ErrorContains(t, err, "to finish")
		}
	}
	path := left.plant(t)
	if exchange { // the real raft-boltdb, which knows nothing of swaps, meets a directory or the data
		require.True(t, storedir.IsBolt(vfs.OS{}, path) || storedir.Check(vfs.OS{}, path) == nil)
	}
	require.NoError(t, d.do(t, path, migrate.Options{}))
	s.requireIn(t, d.openCopy(t, path))
	kept := fmt.Sprintf("raft.db.stale-%d", len(s.entries))
	require.Equal(t, []string{"raft.db", kept}, namesAround(t, path))
	s.requireIn(t, d.openSource(t, filepath.Join(filepath.Dir(path), kept)))
}

// What a killed process leaves is what the files show at that moment.
func TestAStopAtEveryStepLosesNothing(t *testing.T) {
	s := plain(20, 100)
	eachWay(t, func(t *testing.T, d direction, exchange bool) {
		path := d.make(s, t)
		var states []tree
		look := func(string) error {
			now, err := readTree(filepath.Dir(path))
			if len(states) == 0 || !reflect.DeepEqual(now, states[len(states)-1]) {
				states = append(states, now)
			}
			return err
		}
		disk := &steppedDisk{exchange: exchange, before: look}
		require.NoError(t, d.run(t.Context(), path, on(disk, migrate.Options{})))
		require.Greater(t, len(states), 5)
		for _, left := range states {
			s.requireSurvived(t, d, exchange, left)
		}
	})
}

func TestAFailureAtEveryStepLosesNothing(t *testing.T) {
	s := plain(20, 100)
	eachWay(t, func(t *testing.T, d direction, exchange bool) {
		start := around(t, d.make(s, t))
		for _, forGood := range []bool{false, true} {
			var checked tree
			for failAt, steps := 1, 0; steps >= failAt-1; failAt++ {
				path := start.plant(t)
				steps = 0
				disk := &steppedDisk{exchange: exchange, before: func(string) error {
					if steps++; steps == failAt || steps > failAt && forGood {
						return syscall.EIO
					}
					return nil
				}}
				if err := d.run(t.Context(), path, on(disk, migrate.Options{})); err == nil {
					s.requireIn(t, d.openCopy(t, path))
				} else if left := around(t, path); !reflect.DeepEqual(left, checked) {
					s.requireSurvived(t, d, exchange, left)
					checked = left
				}
			}
		}
	})
}

const killEnv = "LOWTIDE_TEST_KILL"

// TestMain is also the process that TestAKilledProcessLosesNothing kills.
func TestMain(m *testing.M) {
	at := os.Getenv(killEnv)
	if at == "" {
		os.Exit(m.Run())
	}
	stop := func(step string) error {
		if step != at {
			return nil
		}
		fmt.Print("killed")
		self, err := os.FindProcess(os.Getpid())
		if err == nil {
			err = self.Kill()
		}
		time.Sleep(time.Minute)
		return err
	}
	opts := migrate.Options{Progress: func(p migrate.Progress) {
		if p.Done > 0 {
			_ = stop(string(p.Stage))
		}
	}}
	for _, d := range directions() {
		if d.name == os.Args[1] {
			fmt.Print(d.run(context.Background(), os.Args[3], on(&steppedDisk{exchange: os.Args[2] == "true", before: stop}, opts)))
		}
	}
}

func TestAKilledProcessLosesNothing(t *testing.T) {
	s := plain(30, 50_000)
	eachWay(t, func(t *testing.T, d direction, exchange bool) {
		steps := []string{string(migrate.Copying), "rename to raft.db.stale-30", "rename to raft.db"}
		if exchange {
			steps = []string{string(migrate.Comparing), "exchange", "rename to raft.db.stale-30"}
		}
		for _, step := range steps {
			path := d.make(s, t)
			child := emulator.Self(t, d.name, fmt.Sprint(exchange), path)
			child.Env = append(os.Environ(), killEnv+"="+step)
			out, _ := child.CombinedOutput()
			require.Equal(t, "killed", string(out))
			s.requireSurvived(t, d, exchange, around(t, path))
		}
	})
}

func TestASwapBehindALinkIsFinished(t *testing.T) {
	emulator.Wine.Skip(t, "only pretends to make symbolic links")
	s := plain(5, 10)
	target, link, gone := s.inBolt(t), newPath(t), false
	require.NoError(t, os.Symlink(target, link))
	disk := &steppedDisk{before: func(step string) error {
		if gone = gone || step == "rename to raft.db"; gone {
			return syscall.EIO
		}
		return nil
	}}
	require.ErrorIs(t, migrate.FromBolt(t.Context(), link, on(disk, migrate.Options{})), syscall.EIO)
	require.NoFileExists(t, target)
	s.requireIn(t, openStore(t, link))
}

func TestTheEmptyFileThatRaftBoltdbMakesInMidSwapIsNotMigrated(t *testing.T) {
	s := plain(5, 10)
	path := s.inBolt(t)
	disk := &steppedDisk{before: func(step string) error {
		if step == "rename to raft.db" {
			return openBolt(t, path).Close()
		}
		return nil
	}}
	require.Error(t, migrate.FromBolt(t.Context(), path, on(disk, migrate.Options{})))
	require.ErrorContains(t, migrate.FromBolt(t.Context(), path, migrate.Options{}), "was made anew")
	require.NoError(t, os.Remove(path))
	s.requireIn(t, openStore(t, path))
}
