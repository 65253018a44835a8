package offline

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"iter"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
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

// each visits the entries within a range.
func (s Side) each(ctx context.Context, within Range, progress Progress, visit func(Compared) error) error {
	open, err := s.decrypter(s.Keys, !s.NoData)
	if err == nil {
		err = s.Walk(ctx, within, func(entry Entry) error {
			size, err := open(entry.Log)
			if err != nil {
				return err
			}
			progress(int64((entry.Index-within.First)/2), int64((within.Last-within.First)/2+1))
			c := Compared{Index: entry.Index, Term: entry.Term, Type: TypeName(entry.Type), Bytes: size,
				kind: uint8(entry.Type)}
			if !s.NoData {
				c.data, c.extensions = entry.Data, entry.Extensions
			}
			return visit(c)
		})
	}
	if errors.Is(err, seal.ErrWrongKey) {
		return fmt.Errorf("%w: give that node's current key with %s FILE, or use --no-data", err, s.KeyFlag)
	}
	return err
}

// Hash returns the SHA-256 of the entries within a range, and their number.
func (s Side) Hash(ctx context.Context, within Range) (sum []byte, entries uint64, err error) {
	digest := sha256.New()
	err = s.each(ctx, within, s.stage("hashing"), func(entry Compared) error {
		entries++
		entry.writeTo(digest, s.NoData)
		return nil
	})
	return digest.Sum(nil), entries, err
}

// Agreement is how far two logs agree.
type Agreement struct {
	// Equal counts the entries that both have alike, before any difference, and Range bounds them.
	Equal uint64
	Range
	Difference *Difference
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
	next, stop := iter.Pull(func(yield func(Compared) bool) {
		secondErr = sides[1].each(ctx, within, func(int64, int64) {}, func(entry Compared) error {
			if !yield(entry) {
				return ErrEnough
			}
			return nil
		})
	})
	second, more := next()
	err = sides[0].each(ctx, within, sides[0].stage("comparing"), func(first Compared) error {
		for more && second.Index < first.Index {
			second, more = next()
		}
		switch {
		case !more:
			return ErrEnough
		case second.Index > first.Index:
			return nil
		}
		part := first.differsFrom(second)
		if part != "" {
			a.Difference = &Difference{Index: first.Index, In: part, Entries: [2]Compared{first, second}}
			return ErrEnough
		}
		if a.Equal == 0 {
			a.First = first.Index
		}
		a.Equal, a.Last = a.Equal+1, first.Index
		return nil
	})
	stop()
	return a, cmp.Or(err, secondErr)
}

// Compared is the part of an entry that counts.
type Compared struct {
	Index uint64 `json:"-"`
	Term  uint64 `json:"term"`
	Type  string `json:"type"`
	Bytes int    `json:"bytes"`

	kind             uint8
	data, extensions []byte // nil with --no-data
}

// differsFrom names the first part in which two entries differ, if any.
func (c Compared) differsFrom(other Compared) string {
	switch {
	case c.Term != other.Term:
		return "term"
	case c.kind != other.kind:
		return "type"
	case c.Bytes != other.Bytes || !bytes.Equal(c.data, other.data):
		return "data"
	case !bytes.Equal(c.extensions, other.extensions):
		return "extensions"
	}
	return ""
}

// writeTo defines the digest, which must stay the same in every release. docs/reference.md
// describes it.
func (c Compared) writeTo(digest hash.Hash, noData bool) {
	fields := []uint64{c.Index, c.Term, uint64(c.kind), uint64(c.Bytes), uint64(len(c.extensions))}
	if noData {
		fields = fields[:4]
	}
	head := make([]byte, 0, 8*5)
	for _, field := range fields {
		head = binary.BigEndian.AppendUint64(head, field)
	}
	digest.Write(head)
	digest.Write(c.data)
	digest.Write(c.extensions)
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
