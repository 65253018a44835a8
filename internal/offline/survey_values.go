package offline

import (
	"maps"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
)

// keyFiles is the keys file, and what can be read of the values file that it names.
type keyFiles struct {
	small[format.Keys]
	older  meta.Salvaged // from the values file
	damage []*errs.CorruptError
}

// readKeyFiles starts again if a writer replaces the values file under it.
func (r *surveyor) readKeyFiles() (f keyFiles, err error) {
	for {
		keys, err := readSmall(r, format.KeysName, format.DecodeKeys)
		if err != nil || len(f.damage) > 0 && keys.value.Values.Generation == f.value.Values.Generation {
			return f, err
		}
		f = keyFiles{small: keys}
		file := meta.ValuesFile{FS: r.dir.FS, Dir: r.dir.Path, Store: keys.store, ValuesRef: keys.value.Values}
		f.older, f.damage, err = meta.SalvageValues(file, keys.value.Keys)
		if err != nil || len(f.damage) == 0 {
			return f, err
		}
		if err := r.ctx.Err(); err != nil {
			return f, err
		}
	}
}

// adoptKeys takes into the survey what a sound keys file of this store leads to.
func (r *surveyor) adoptKeys(f keyFiles) {
	r.values = f.older
	maps.Copy(r.Keys, f.value.Keys)
	r.Holds = f.value.Holds
	r.KeyRing = format.NewerRing(f.value.KeyRing, r.KeyRing) // either file may be an old copy
	for _, d := range f.damage {
		r.report(Place{File: f.value.Values.Name(), Offset: d.Offset, Problem: errs.Why(d)})
		r.SomeKeysLost = true
	}
}
