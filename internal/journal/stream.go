package journal

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/segment"
)

const windowSlots = 2048

// Stream is Walk to the end of the log, for a caller that keeps no entry beyond its
// visit. It reads the segments in large pieces and not through their mappings, so a log
// of any size passes through little memory, with no allocation for an entry.
func (p *Pin) Stream(from uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	var w segment.Window
	var entry raft.Log
	slots := make([]format.Slot, windowSlots)
	for e := range p.Log.All() {
		n, err := e.Below(from)
		for err == nil && n < e.Count {
			var filled int
			filled, err = e.Table.Slots(e.Slot+n, slots[:min(e.Count-n, windowSlots)])
			n += uint32(filled)
			for _, slot := range slots[:filled] {
				if !w.Read(e.Table.Segment, slot, &entry) {
					if _, err := e.Read(slot.Index, &entry); err != nil { // which says what is wrong
						return p.explain(slot.Index, err)
					}
				}
				if err := visit(&entry, time.Unix(0, slot.Clock)); err != nil {
					return err
				}
				from = slot.Index + 1
			}
		}
		if err != nil {
			return p.explain(from, err)
		}
	}
	return p.reader.Closed()
}
