package meta

import (
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// maxQuick is the largest record that is copied from the mapping. A system call copies a larger one faster.
const maxQuick = 512 << 10

// MapWith lets a writer's Get read the values file through one of mappings, which spares it a system call.
func (f *Files) MapWith(mappings *vfs.MapCache) {
	f.show(func() { f.mappings = mappings })
}

// remap gives up a mapping that the file has outgrown. The next is made at its first use, and
// does not grow with the file, so up to a ninth of that is read by system calls.
func (t *table) remap(mappings *vfs.MapCache) {
	if mappings != nil && t.size > t.mayGrow {
		t.unmap()
		t.mayGrow = t.size + t.size/8
		t.mapped = mappings.File(t.Path(), t.mayGrow)
	}
}

func (t *table) unmap() {
	if t.mapped != nil {
		_ = t.mapped.Close() // fails only for an address that is not mapped
	}
}

// quickGet returns a checked copy of key's value from the mapping. If it cannot, reader.get tells why.
func (t *table) quickGet(key string) (value []byte, ok bool) {
	at, found := t.places[key]
	if !found || t.mapped == nil || at.size > maxQuick {
		return nil, false
	}
	record, err := t.mapped.Clone(at.offset, int(at.size))
	if err != nil {
		return nil, false
	}
	head, _ := format.DecodeValueHead(record, t.Seed(t.Store, at.offset))
	value = record[head.ValueOffset():]
	return value, head.Key == key && head.Matches(value)
}
