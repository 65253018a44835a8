package offline

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Diff and Hash take the same parts of an entry: its index, term, type, data and extensions.
// They leave out the times, which differ between nodes and between releases of raft. Every
// store seals with a key of its own, so the data of an encrypted one must be opened.

// Side is a log to compare.
type Side struct {
	*Source
	Keys seal.Wrapper
	// KeyFlag names the flag that gives Keys.
	KeyFlag string
	// NoData takes only each entry's index, term, type and size, which needs no key.
	NoData bool
}

// compared is an entry, and the size of its data. With NoData it has no data and no extensions.
type compared struct {
	*raft.Log
	size int
}

// each visits the entries within a range.
func (s Side) each(ctx context.Context, within Range, progress Progress, visit func(compared) error) error {
	open, err := s.decrypter(s.Keys, !s.NoData)
	if err == nil {
		err = s.Walk(ctx, within, func(entry Entry) error {
			size, err := open(entry.Log)
			if err != nil {
				return err
			}
			progress(int64((entry.Index-within.First)/2), int64((within.Last-within.First)/2+1))
			if s.NoData {
				entry.Data, entry.Extensions = nil, nil
			}
			return visit(compared{entry.Log, size})
		})
	}
	if errors.Is(err, seal.ErrWrongKey) {
		return fmt.Errorf("%w: give that node's current key with %s FILE, or use --no-data", err, s.KeyFlag)
	}
	return err
}

// Hash returns the SHA-256 of the entries within a range, and their number. The digest must stay
// the same in every release, as the manual defines it.
func (s Side) Hash(ctx context.Context, within Range) (sum []byte, entries uint64, err error) {
	digest := sha256.New()
	out := bufio.NewWriter(digest) // which never fails, and is faster with large pieces
	var head []byte
	err = s.each(ctx, within, s.stage("hashing"), func(entry compared) error {
		entries++
		head = head[:0]
		for _, number := range [...]uint64{entry.Index, entry.Term, uint64(entry.Type), uint64(entry.size)} {
			head = binary.BigEndian.AppendUint64(head, number)
		}
		if !s.NoData {
			head = binary.BigEndian.AppendUint64(head, uint64(len(entry.Extensions)))
		}
		for _, part := range [...][]byte{head, entry.Data, entry.Extensions} {
			_, _ = out.Write(part)
		}
		return nil
	})
	_ = out.Flush()
	return digest.Sum(nil), entries, err
}

// Agreement is how far two logs agree.
type Agreement struct {
	// Equal counts the entries that both have alike, before any difference, and Within bounds them.
	Equal      uint64      `json:"equal_entries"`
	Within     *Range      `json:"-"`
	Difference *Difference `json:"difference"`
}

// Absent counts the indexes Within that one of the logs lacks.
func (a Agreement) Absent() uint64 {
	if a.Within == nil {
		return 0
	}
	return a.Within.Last - a.Within.First + 1 - a.Equal
}

// Diff walks two logs in step within a range, past the indexes that only one has.
func Diff(ctx context.Context, sides [2]Side, within Range) (a Agreement, err error) {
	for _, side := range sides {
		both, ok := Overlap(within, side.Bounds)
		if !ok || side.Entries == 0 {
			return a, nil
		}
		within = both
	}
	var secondErr error
	next, stop := iter.Pull(func(yield func(compared) bool) {
		secondErr = sides[1].each(ctx, within, func(int64, int64) {}, func(entry compared) error {
			if !yield(entry) {
				return ErrEnough
			}
			return nil
		})
	})
	second, more := next()
	err = sides[0].each(ctx, within, sides[0].stage("comparing"), func(first compared) error {
		for more && second.Index < first.Index {
			second, more = next()
		}
		switch {
		case !more:
			return ErrEnough
		case second.Index > first.Index:
			return nil
		}
		// The second may lie in a mapping, which its walk guards only on its own goroutine.
		var part string
		if err := vfs.Guard(func() { part = first.differsFrom(second) }); err != nil {
			return fmt.Errorf("reading %s and %s: %w", sides[0].Path, sides[1].Path, err)
		}
		if part != "" {
			a.Difference = &Difference{Index: first.Index, In: part, Entries: [2]Compared{first.summary(), second.summary()}}
			return ErrEnough
		}
		if a.Equal == 0 {
			a.Within = &Range{First: first.Index}
		}
		a.Equal, a.Within.Last = a.Equal+1, first.Index
		return nil
	})
	stop()
	return a, cmp.Or(err, secondErr)
}

// differsFrom names the first part in which two entries differ, if any.
func (c compared) differsFrom(other compared) string {
	switch {
	case c.Term != other.Term:
		return "term"
	case c.Type != other.Type:
		return "type"
	case c.size != other.size || !bytes.Equal(c.Data, other.Data):
		return "data"
	case !bytes.Equal(c.Extensions, other.Extensions):
		return "extensions"
	}
	return ""
}

func (c compared) summary() Compared { return Compared{c.Term, TypeName(c.Type), c.size} }

// Compared describes one of two entries that differ.
type Compared struct {
	Term  uint64 `json:"term"`
	Type  string `json:"type"`
	Bytes int    `json:"bytes"`
}

// Difference is the first index at which two logs differ.
type Difference struct {
	Index uint64 `json:"index"`
	// In is the first part that differs: term, type, data or extensions.
	In      string      `json:"in"`
	Entries [2]Compared `json:"entries"`
}

// TypeName is the name that the tools give a type of entry.
func TypeName(t raft.LogType) string { return strings.ToLower(strings.TrimPrefix(t.String(), "Log")) }
