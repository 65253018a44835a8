package cluster

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// useSnapstore puts the node on package snapstore, over its simulated disk. The blocks
// are small, so that a state of a few dozen writes takes several. A node that encrypts
// its snapshots encrypts its log too.
func (s *nodeSpec) useSnapstore(retain int, compress, encrypt bool) {
	if encrypt {
		s.options.Keys, _ = lowtide.StaticKeys(make([]byte, 32)) // its length is right
	}
	opts := snapdir.Options{Retain: retain, Compress: compress, Keys: s.options.Keys, BlockSize: 1024}
	s.snapstore.Retain, s.snapstore.Compress = retain, compress
	s.snapshotStore = fmt.Sprintf("snapstore (Retain %d, Compress %t, Keys %t)", retain, compress, encrypt)
	s.snapshots = func(disk *simdisk.Disk) (raft.SnapshotStore, error) { return snapdir.Open(disk, ".", opts) }
}
