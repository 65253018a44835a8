package migrations

import (
	"os"
	"runtime"
	"testing"

	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide/migrate"
)

// disown makes the test one who may use the file at path but does not own it, and so gets no lease.
func disown(t *testing.T, path string) {
	if err := os.Chown(path, 4242, 4242); err != nil {
		t.Skip("only root gives files away")
	}
	runtime.LockOSThread() // for good, so that the thread ends with the test
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	require.NoError(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1 << unix.CAP_LEASE
	require.NoError(t, unix.Capset(&header, &sets[0]))
}

func TestOneWhoDoesNotOwnTheFileNoticesAnOldBuildThatWaits(t *testing.T) {
	for name, stays := range map[string]bool{"and then runs": true, "writes and is gone": false} {
		t.Run(name, func(t *testing.T) {
			s := plain(5, 10)
			path, opened, waiter := s.inBolt(t), make(chan struct{}), make(chan anyStore, 1)
			disown(t, path)
			s.keys["late"] = []byte("write")
			wait := func() {
				store, _ := realbolt.New(realbolt.Options{Path: path, NoSync: true, BoltOptions: &bbolt.Options{
					OpenFile: func(name string, flag int, mode os.FileMode) (*os.File, error) {
						defer close(opened)
						return os.OpenFile(name, flag, mode)
					},
				}})
				if !stays {
					s.fill(t, store)
				}
				waiter <- store
			}
			err := migrate.FromBolt(t.Context(), path, migrate.Options{Progress: func(p migrate.Progress) {
				if p.Stage == migrate.Comparing && p.Done == 0 {
					go wait()
					<-opened
				}
			}})
			require.ErrorContains(t, err, "is open in another process")
			if store := <-waiter; stays {
				s.fill(t, store)
			}
			require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
			s.requireIn(t, openStore(t, path))
		})
	}
}
