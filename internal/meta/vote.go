package meta

import (
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// Raft stores a vote in two writes, the term and then the candidate. A node that stops
// between them has the new term beside its previous candidate. Raft takes that for a
// vote already cast, and grants it again without comparing logs.
//
// So the write that raises the term also empties the candidate. Raft then grants nobody in
// that term. Through raftboltdb, which gives nil for an empty value, it votes afresh and
// compares logs. That is as safe, since it answers a candidate only after both writes.

// outdatesCandidate reports whether pairs would leave a stored candidate under a later term.
func (f *Files) outdatesCandidate(pairs map[string][]byte) bool {
	_, hasCandidate := pairs[format.VoteCandidateKey]
	if hasCandidate || !termRises(f.inline()[format.VoteTermKey], pairs[format.VoteTermKey]) {
		return false
	}
	_, err := f.Get(format.VoteCandidateKey)
	return !errors.Is(err, errs.ErrKeyNotFound)
}

// termRises reports whether stored is the term of a vote, and next a later one. Before the
// first vote it is missing or zero, and a copy may set the two keys in either order.
func termRises(stored, next []byte) bool {
	term := format.Number(stored)
	return term > 0 && format.Number(next) > term
}
