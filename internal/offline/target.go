package offline

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// A cluster comes back from one node in two ways: a restore makes a new node from a backup,
// and a recovery makes a survivor the only voter.
//
// Putting a node's old files back would roll its vote back. So both ways back end alike:
// the log gains a membership entry of a higher term, which names one voter. Raft then
// elects that node, commits all that is in its log, and takes new members. That needs
// neither the state machine nor a key.
//
//  1. A node is made only from a snapshot that checks out and the unbroken log after it.
//  2. After a crash at any step, no node starts with the new membership and the wrong
//     state. Running the same command again finishes the work.

// termJump is how far the term is raised. The old cluster may have gone on to terms that
// this node never saw. Were one of them used again, an old member that came back could hold
// another entry under the same index and term, and raft would take the two for one.
const termJump = 1_000_000

// Target says what the first node of the new cluster is to be.
type Target struct {
	// Members has exactly one voter.
	Members raft.Configuration
	// ToIndex is the last entry to keep, and ToTime keeps the entries that this node had
	// stored by then. With neither, all is kept.
	ToIndex uint64
	ToTime  time.Time

	foundedAt time.Time // if set, when an earlier run made the new membership
}

// Voter returns the only voter.
func (t Target) Voter() (voter raft.Server) {
	for _, server := range t.Members.Servers {
		if server.Suffrage == raft.Voter {
			voter = server
		}
	}
	return voter
}

func (t Target) validate() error {
	if t.ToIndex != 0 && !t.ToTime.IsZero() {
		return errors.New("go back to an index or to a time, not to both")
	}
	ids, addresses, voters := map[raft.ServerID]bool{}, map[raft.ServerAddress]bool{}, 0
	for _, server := range t.Members.Servers {
		if server.ID == "" || server.Address == "" || ids[server.ID] || addresses[server.Address] {
			return fmt.Errorf("server %q at %q needs an ID and an address of its own", server.ID, server.Address)
		}
		ids[server.ID], addresses[server.Address] = true, true
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	if voters != 1 {
		return fmt.Errorf("the new cluster has %d voters and must start with one, because two nodes that are "+
			"recovered apart could hold different entries under one index and term", voters)
	}
	return nil
}

func (t Target) goesBack() bool { return t.ToIndex != 0 || !t.ToTime.IsZero() }

// passes reports whether an entry is past the point to go back to.
func (t Target) passes(entry *raft.Log, stored time.Time) bool {
	return t.ToIndex != 0 && entry.Index > t.ToIndex || !t.ToTime.IsZero() && stored.After(t.ToTime)
}

// takenBy reports whether a snapshot is known to be no later than ToTime, by its ID alone.
func (t Target) takenBy(id string) bool {
	taken, ok := TakenAt(id)
	return t.ToTime.IsZero() || ok && !taken.After(t.ToTime)
}

// point names the point to go back to.
func (t Target) point() string {
	if t.ToIndex != 0 {
		return fmt.Sprint("index ", t.ToIndex)
	}
	return t.ToTime.UTC().Format(time.RFC3339Nano)
}

// founding returns the membership entry that follows the entry at last. term is the
// highest that the node has seen.
func (t Target) founding(last, term uint64) *raft.Log {
	return &raft.Log{
		Index: last + 1, Term: term + termJump, Type: raft.LogConfiguration,
		Data: raft.EncodeConfiguration(t.Members), AppendedAt: cmp.Or(t.foundedAt, time.Now()),
	}
}
