package lowtide

import (
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
)

// Configuration is the cluster's membership as of one log entry.
type Configuration struct {
	Index, Term uint64
	Servers     []raft.Server
}

// ConfigurationHistory returns the membership entries that the log has or had,
// oldest first. It outlives compaction, and keeps the newest 32 KiB of them.
//
// The last item may be uncommitted, or older than the configuration in a
// snapshot that the node installed.
func (s *Store) ConfigurationHistory() ([]Configuration, error) {
	if err := s.log.Closed(); err != nil {
		return nil, errs.Wrap(err)
	}
	var history []Configuration
	for _, item := range s.log.Visible().History.Items {
		if configuration, ok := confdb.Decode(item.Data); ok {
			history = append(history, Configuration{Index: item.Index, Term: item.Term, Servers: configuration.Servers})
		}
	}
	return history, nil
}
