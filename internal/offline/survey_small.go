package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

// smallLooks is how often a small file must look wrong, because an update in
// flight can tear first one image and then the other under a reader.
const smallLooks = 8

// small is one of the small files.
type small[T any] struct {
	value   T
	store   uint64
	flags   format.Flags
	problem string // why it has no value
	uneven  bool   // one image is not as the other
}

type smallFiles struct {
	meta    small[format.Meta]
	keys    keyFiles
	history small[format.History]
}

func (r *surveyor) readSmallFiles() (f smallFiles, err error) {
	if f.meta, err = r.readMeta(); err != nil {
		return f, err
	}
	r.end = f.meta.value.End
	if f.keys, err = r.readKeyFiles(); err != nil {
		return f, err
	}
	f.history, err = readSmall(r, format.HistoryName, format.DecodeHistory)
	return f, err
}

func (r *surveyor) readMeta() (small[format.Meta], error) {
	return readSmall(r, format.MetaName, format.DecodeMeta)
}

// writerMoved reports whether a writer may have freed a file since the survey
// began. It records a flush in the meta file first.
func (r *surveyor) writerMoved() bool {
	meta, err := r.readMeta()
	return err == nil && meta.value.End != r.end
}

func readSmall[T any](r *surveyor, name string,
	decode func([]byte) (T, error),
) (s small[T], err error) {
	spec := meta.SpecOf(r.dir.FS, r.dir.Path, name)
	if _, err := spec.FS.Stat(spec.Path); errors.Is(err, fs.ErrNotExist) {
		return small[T]{problem: fileMissing}, nil
	}
	s.problem = "neither of its two images checks out"
	for range smallLooks {
		image, err := meta.ReadPair(spec)
		if isFatal(err) {
			return s, err
		}
		if err != nil {
			continue
		}
		if value, err := decode(image.Payload); err == nil {
			s = small[T]{value: value, store: image.Store, flags: image.Flags, uneven: image.Alone}
			if !s.uneven {
				break
			}
		}
	}
	return s, nil
}

// ids returns the store IDs in the files that can be read.
func (f smallFiles) ids() (ids []uint64) {
	return f.history.appendID(f.keys.appendID(f.meta.appendID(ids)))
}

func (s small[T]) appendID(ids []uint64) []uint64 {
	if s.problem != "" {
		return ids
	}
	return append(ids, s.store)
}

// judge returns why the file cannot be used, or nothing.
func (s small[T]) judge(r *surveyor, name string) string {
	switch {
	case s.problem != "":
		return s.problem
	case s.store != r.ID:
		return ofAnotherStore
	case s.uneven:
		r.Notes = append(r.Notes, fmt.Sprintf("%s: one of its two images does not check out, "+
			"and is rewritten at the next start", name))
	}
	return ""
}

// adopt takes into the survey what the small files of this store hold.
func (r *surveyor) adopt(f smallFiles) {
	problem := f.meta.judge(r, format.MetaName)
	if problem != "" {
		r.report(Place{File: format.MetaName, Problem: problem})
		r.VoteLost, f.meta.value = true, format.Meta{Ready: true}
		if r.files.Guarded {
			r.Flags = format.FlagLittleEndian
		}
	} else {
		r.Flags, r.KeyRing = f.meta.flags, f.meta.value.KeyRing
	}
	problem = f.keys.judge(r, format.KeysName)
	if problem == "" {
		r.adoptKeys(f.keys)
	} else if f.meta.value.Ready {
		r.report(Place{File: format.KeysName, Problem: problem})
		r.KeysLost = true
	}
	maps.Copy(r.Keys, f.meta.value.Keys)

	problem = f.history.judge(r, format.HistoryName)
	if problem == "" {
		r.History = confdb.History(f.history.value)
	} else if problem != fileMissing { // a new store has none yet
		r.Notes = append(r.Notes, fmt.Sprintf("%s: %s; the configuration history is rebuilt from the log at the "+
			"next start", format.HistoryName, problem))
	}
}
