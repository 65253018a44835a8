package lowtide

import (
	"bytes"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/bridge"
	"github.com/lowtide/lowtide/internal/format"
)

func init() {
	bridge.Open = func(path string, opts any, env bridge.Env) (raft.LogStore, bridge.Internals, error) {
		s, err := open(path, opts.(Options), env)
		return s, internals{s}, err
	}
}

// internals implements bridge.Internals, which documents its methods.
type internals struct{ s *Store }

func (in internals) Walk(from, to uint64, visit func(*raft.Log, time.Time) error) error {
	return in.s.walk(from, to, func(_ uint64, entry *raft.Log, slot format.Slot, err error) error {
		if err != nil {
			return wrap(err)
		}
		return visit(entry, time.Unix(0, slot.Clock))
	})
}

func (in internals) AppendAt(entries []*raft.Log, stored time.Time) error {
	// Sub saturates where UnixNano would overflow.
	return wrap(in.s.append(entries, int64(stored.Sub(time.Unix(0, 0)))))
}

func (in internals) Keys() map[string][]byte {
	keys := in.s.meta.Load().All()
	for key, value := range keys {
		keys[key] = bytes.Clone(value)
	}
	return keys
}

func (in internals) RestoreHolds(holds []format.Hold) error {
	return wrap(in.s.changeHolds(func([]format.Hold) ([]format.Hold, error) { return holds, nil }))
}

func (in internals) Segments() (segments []bridge.Segment) {
	v := in.s.head.Load()
	extents := map[*index.Table][]format.ExtentRef{}
	for e := range v.log.All() {
		extents[e.Table] = append(extents[e.Table], e.Ref())
	}
	for _, table := range v.tables {
		segments = append(segments, bridge.Segment{
			SegmentRef: table.Ref(), Size: table.Segment.Size, Active: table == v.active, Extents: extents[table],
		})
	}
	return segments
}

func (in internals) Chores() {
	if in.s.writable() == nil {
		in.s.allocator.Work()
		in.s.saveIndexes()
	}
}

func (in internals) Tick() error {
	_, err := in.s.clean(in.s.life, pass{Pass: unlimited})
	return wrap(err)
}
