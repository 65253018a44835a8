package offline

import (
	"context"

	"github.com/lowtide/lowtide/internal/format"
)

// Info is what a little reading adds to the fields of a Source.
type Info struct {
	FirstTerm, LastTerm uint64
	Term, VoteTerm      uint64
	Candidate           string
	// Keys has the size of the value of each of the application's stable keys.
	Keys       map[string]int
	Encryption Encryption
	Space      Space
	Segments   []SegmentSpace
}

// Info reads the ends of the log and the stable keys, around any damage that it meets there.
func (s *Source) Info(ctx context.Context) (Info, error) {
	info, err := s.readInfo()
	again, err := s.surveyAfter(ctx, err)
	if again {
		return s.readInfo()
	}
	return info, err
}

func (s *Source) readInfo() (info Info, err error) {
	info.FirstTerm, err = s.termAt(s.Bounds.First)
	if err == nil {
		info.LastTerm, err = s.termAt(s.Bounds.Last)
	}
	if err == nil {
		info.Encryption, err = s.Encryption()
	}
	if err == nil {
		info.Space, info.Segments, err = s.space()
	}
	if err != nil {
		return info, err
	}
	stable := s.StableStore()
	ring := ringOf(stable.KeyRing)
	if s.manifest != nil {
		info.Term = s.manifest.Term
	}
	if s.manifest != nil && s.manifest.Layout.Stable != "" {
		ring = ringOf(s.manifest.StableRing)
	}
	info.Keys = map[string]int{}
	err = stable.eachKey(func(key string, value []byte) error {
		switch key {
		case format.TermKey:
			info.Term = format.Number(value)
		case format.VoteTermKey:
			info.VoteTerm = format.Number(value)
		case format.VoteCandidateKey:
			info.Candidate = string(value)
		default:
			info.Keys[key] = ring.ValueSize(value)
		}
		return nil
	})
	return info, err
}
