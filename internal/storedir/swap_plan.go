package storedir

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/lowtide/lowtide/internal/vfs"
)

// plan is what a later process needs to finish a swap.
type plan struct {
	// Suffix is what the old one's name gains.
	Suffix string `json:"suffix"`
	// Copy is what the copy is, which tells it from the old one after an exchange.
	Copy kind `json:"copy"`
	// WAL is true if the old one is raft-wal's directory, which tells it from a store.
	WAL bool `json:"wal,omitempty"`
}

const maxPlanSize = 4096

func (s *Swap) planName() string { return s.Path + ".lowtide-swap" }

func (s *Swap) fenceName() string { return s.Path + ".lowtide-lock" }

func (s *Swap) writePlan(p plan) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := vfs.WriteFile(s.fs, s.planName(), text, FlushPlan); err != nil {
		return err
	}
	return s.flushNames(FlushPlanName)
}

// readPlan takes a torn plan for none: nothing moves before it is flushed.
func (s *Swap) readPlan() (p plan, ok bool, err error) {
	f, err := s.fs.Open(s.planName(), vfs.Read)
	if isMissing(err) {
		return plan{}, false, nil
	} else if err != nil {
		return plan{}, false, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.NewSectionReader(f, 0, maxPlanSize))
	if err != nil {
		return plan{}, false, err
	}
	ok = json.Unmarshal(text, &p) == nil && p.Suffix != "" && !strings.ContainsAny(p.Suffix, `/\`)
	return p, ok, nil
}

func (s *Swap) dropPlan() error {
	if err := s.flushNames(FlushMoves); err != nil {
		return err
	}
	return vfs.Unlink(s.fs, s.planName())
}
