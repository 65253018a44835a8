package offline

import (
	"context"
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/storedir"
)

// OpenToVerify reads all of a node's log and keys. A store is surveyed. Another format cannot be
// read around damage, so the first that it shows is the error.
func (f Files) OpenToVerify(ctx context.Context) (*Source, error) {
	if !errors.Is(storedir.Check(f.FS, f.Path), errs.ErrNotStore) {
		return f.OpenSurveyed(ctx)
	}
	src, err := f.Open(ctx)
	if err != nil {
		return nil, err
	}
	err = src.Walk(ctx, WholeLog, func(entry Entry) error {
		src.terms.add(entry)
		return nil
	})
	if err == nil {
		err = src.reader.EachKey(func(string, []byte) error { return nil })
	}
	if err != nil {
		return nil, errors.Join(err, src.Close())
	}
	return src, nil
}

// logNode returns what the log says about the node, once all of it has been read.
func (s *Source) logNode() logstate.Node {
	if s.Survey == nil {
		return s.Node(s.terms.ranges(), s.terms.termAt)
	}
	var runs []Range
	for _, run := range s.Survey.Runs() {
		runs = append(runs, run.Range)
	}
	return s.Node(runs, s.Survey.TermAt)
}
