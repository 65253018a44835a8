package ondisk

import (
	"cmp"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/vfs"
)

// Env is the world around a node, and the product's one seam for tests. A test passes an *Env as
// the Logger, which every public package takes and hands on, so that the API needs no field for
// it. A zero field means the real thing.
type Env struct {
	hclog.Logger
	FS     vfs.FS
	Now    func() time.Time
	Random func() uint64
	// Halt stands in for the end of the process, and does not return.
	Halt func(error)
	// Manual leaves a store's background work to the test, so that a seeded run replays exactly.
	Manual bool
	// BlockSize is that of new snapshots.
	BlockSize int
	NewRaft   func(*raft.Config, raft.FSM, raft.LogStore, raft.StableStore, raft.SnapshotStore,
		raft.Transport) (*raft.Raft, error)
}

// EnvOf returns the world that logger carries, with the real thing for all that it leaves out.
func EnvOf(logger hclog.Logger) (env Env) {
	if given, ok := logger.(*Env); ok {
		env = *given
	}
	env.FS = cmp.Or[vfs.FS](env.FS, vfs.OS{})
	if env.Now == nil {
		env.Now = time.Now
	}
	if env.Random == nil {
		env.Random = random
	}
	if env.Halt == nil {
		env.Halt = halt
	}
	if env.NewRaft == nil {
		env.NewRaft = raft.NewRaft
	}
	return env
}

func halt(err error) {
	go panic(err) // on this goroutine, it would first run raft's deferred answer
	select {}
}
