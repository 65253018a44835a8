package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// Authentication is what a key has shown of a node or a backup.
type Authentication struct {
	// Entries, Values and Snapshots count what is encrypted, and opens with the key.
	Entries   uint64 `json:"entries"`
	Values    uint64 `json:"values"`
	Snapshots int    `json:"snapshots"`
	// Failures counts what does not open, or is plain where nothing may be. Failed has the first few.
	Failures uint64   `json:"failures"`
	Failed   []string `json:"failed,omitempty"`
}

// Fails reports whether anything has failed. a may be nil.
func (a *Authentication) Fails() bool { return a != nil && a.Failures > 0 }

// note counts err if it is the fault of what was read, and otherwise returns it.
func (a *Authentication) note(what string, err error) error {
	const mostNamed = 20
	if !errors.Is(err, seal.ErrTampered) && !errors.Is(err, errs.ErrCorrupt) {
		return err
	}
	a.Failures++
	if len(a.Failed) < mostNamed {
		a.Failed = append(a.Failed, fmt.Sprintf("%s: %v", what, err))
	}
	return nil
}

// addStore opens every entry and value of src.
func (a *Authentication) addStore(ctx context.Context, src *Source, keys seal.Wrapper) error {
	opener, err := src.opener(keys)
	if err != nil {
		return err
	}
	ring := ringOf(src.KeyRing)
	err = src.Walk(ctx, WholeLog, func(entry Entry) error {
		sealed := ring.Sealed(entry.Data)
		if err := opener.OpenEntry(entry.Log); err != nil {
			return a.note(fmt.Sprint("entry ", entry.Index), err)
		}
		if sealed {
			a.Entries++
		}
		return nil
	})
	if err != nil {
		return err
	}
	return src.eachKey(func(key string, value []byte) error {
		if _, err := opener.OpenValue(key, bytes.Clone(value)); err != nil {
			return a.note(fmt.Sprintf("stable key %q", key), err)
		}
		if ring.Sealed(value) && !format.IsRaftKey(key) {
			a.Values++
		}
		return ctx.Err()
	})
}

// Authenticate opens every entry, value and snapshot of a node with keys. It gives
// seal.ErrWrongKey if any of them needs another.
func (s *Source) Authenticate(ctx context.Context, keys seal.Wrapper) (*Authentication, error) {
	a := new(Authentication)
	err := a.addStore(ctx, s, keys)
	if err == nil && s.Apart != nil {
		err = a.addStore(ctx, s.Apart, keys)
	}
	dir := s.directory().Snapshots
	if err != nil || !s.isDir(dir) {
		return a, err
	}
	found, err := snapdir.List(s.FS, dir)
	if err != nil {
		return a, err
	}
	for _, snapshot := range found {
		if snapshot.Problem == nil && !snapshot.Sealed() {
			continue
		}
		err := snapshot.Check(ctx, keys, s.stage("authenticating a snapshot"))
		if err == nil {
			a.Snapshots++
		}
		err = a.note("snapshot "+snapshot.ID, err)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a running node may have removed it
			return a, err
		}
	}
	return a, nil
}

// AuthenticateBackup is VerifyBackup that also opens all that is encrypted with keys, if those are given.
func AuthenticateBackup(ctx context.Context, in io.Reader, keys seal.Wrapper) (Manifest, *Authentication, error) {
	if keys == nil {
		m, err := VerifyBackup(ctx, in)
		return m, nil, err
	}
	var a *Authentication
	m, err := readBackup(ctx, in, func(r *archiveReader, m Manifest) error {
		a = new(Authentication)
		stores := []*Source{backupSource(r)}
		if m.Layout.Stable != "" {
			stores = append(stores, stableSource(r))
		}
		for _, store := range stores {
			store.Path = "the backup"
			if err := a.addStore(ctx, store, keys); err != nil {
				return err
			}
		}
		if m.Envelope == nil {
			return r.Finish(checkSums)
		}
		a.Snapshots = 1
		return r.Finish(func(file snapdir.File) error { return file.Check(keys) })
	})
	return m, a, err
}
