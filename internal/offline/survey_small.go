package offline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

// smallLooks is how often a small file must look wrong, because an update in
// flight can tear first one image and then the other under a reader.
const smallLooks = 8

// readImage returns the newest image in a small file, or why it has none.
func (r *surveyor) readImage(name string) (newest meta.Image, problem string) {
	if r.lacks(name) {
		return newest, fileMissing
	}
	problem = "none of its images checks out"
	for range smallLooks {
		image, err := meta.ReadPair(meta.SpecOf(r.dir.FS, r.dir.Path, name))
		if r.failed(err) {
			continue
		}
		newest, problem = image, ""
		if !image.Alone {
			break
		}
	}
	return newest, problem
}

// readSmall returns what a small file of this store holds and its flags, or why it cannot be used.
func readSmall[T any](r *surveyor, name string, decode func([]byte) (T, error)) (T, format.Flags, string) {
	var none T
	image, problem := r.readImage(name)
	value, err := decode(image.Payload)
	note := name + ": one of its images does not check out, and is rewritten at the next start"
	switch {
	case problem != "":
		return none, 0, problem
	case err != nil:
		return none, 0, "its payload does not decode"
	case image.Store != r.ID:
		return none, 0, ofAnotherStore
	case image.Alone && !slices.Contains(r.Notes, note):
		r.Notes = append(r.Notes, note)
	}
	return value, image.Flags, ""
}

// writerMoved reports whether a writer may have freed a file since the survey
// began. It records a flush in the meta file first.
func (r *surveyor) writerMoved() bool {
	now, _, problem := readSmall(r, format.MetaName, format.DecodeMeta)
	return problem == "" && now.End != r.end
}

func (r *surveyor) readSmallFiles() {
	own, flags, problem := readSmall(r, format.MetaName, format.DecodeMeta)
	r.end, r.into.Flags, r.into.KeyRing = own.End, flags.Carried(), own.KeyRing
	if problem != "" {
		r.report(Place{File: format.MetaName, Problem: problem})
		r.VoteLost = true
		if r.files.Guarded {
			r.into.Flags = format.FlagLittleEndian
		}
	}

	problem = r.readKeys()
	if problem != "" && (own.Ready || r.VoteLost) { // a new store has none yet
		r.report(Place{File: format.KeysName, Problem: problem})
		r.KeysLost = true
	}
	maps.Copy(r.Keys, own.Keys)

	history, _, problem := readSmall(r, format.HistoryName, format.DecodeHistory)
	r.into.History = confdb.History(history)
	if problem != "" && problem != fileMissing { // likewise
		r.Notes = append(r.Notes, fmt.Sprintf("%s: %s; the configuration history is rebuilt from the log at the "+
			"next start", format.HistoryName, problem))
	}
}

// readKeys takes in the keys file and what can be read of the values file that it names, or says
// why it cannot. It starts again if a writer replaces the values file under it.
func (r *surveyor) readKeys() (problem string) {
	keys, _, problem := readSmall(r, format.KeysName, format.DecodeKeys)
	file := meta.ValuesFile{FS: r.dir.FS, Dir: r.dir.Path, Store: r.ID, ValuesRef: keys.Values}
	values, damage, err := meta.SalvageValues(file, keys.Keys)
	r.err = cmp.Or(r.err, err, r.ctx.Err())
	if len(damage) > 0 && r.err == nil {
		now, _, _ := readSmall(r, format.KeysName, format.DecodeKeys)
		if now.Values.Generation != keys.Values.Generation {
			return r.readKeys()
		}
	}
	for _, d := range damage {
		r.report(Place{File: keys.Values.Name(), Offset: d.Offset, Problem: errs.Why(d)})
	}
	maps.Copy(r.Keys, keys.Keys)
	r.values, r.SomeKeysLost = values, len(damage) > 0
	r.into.Holds, r.into.KeyRing = keys.Holds, format.NewerRing(keys.KeyRing, r.into.KeyRing) // either may be an old copy
	return problem
}
