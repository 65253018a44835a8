package index

import "github.com/lowtide/lowtide/internal/format"

const chunkSlots = 512

type chunk struct {
	slots [chunkSlots * format.SlotSize]byte
	hints [chunkSlots * format.HintSize]byte
}

// chunks are encoded slots and hints on the heap. They grow without being
// copied, so no append pays for the slots before it, and readers of those are
// not disturbed.
type chunks []*chunk

// at returns the bytes of slot n and of its hint, or nil if there is no room for
// them yet.
func (c chunks) at(n uint32) (slot, hint []byte) {
	if int(n/chunkSlots) >= len(c) {
		return nil, nil
	}
	chunk, i := c[n/chunkSlots], n%chunkSlots
	return chunk.slots[i*format.SlotSize:], chunk.hints[i*format.HintSize:]
}

// put encodes slots from slot n on, and returns c with any chunks that it added.
func (c chunks) put(salt uint64, n uint32, slots ...format.Slot) chunks {
	for _, slot := range slots {
		if int(n/chunkSlots) == len(c) {
			c = append(c, new(chunk))
		}
		slotBytes, hintBytes := c.at(n)
		slot.Put(slotBytes, salt, n)
		format.PutHint(hintBytes, slot.Offset, salt, n)
		n++
	}
	return c
}

// appendTo appends the first count slots to b, and then their hints.
func (c chunks) appendTo(b []byte, count uint32) []byte {
	for n := uint32(0); n < count; n += chunkSlots {
		b = append(b, c[n/chunkSlots].slots[:min(count-n, chunkSlots)*format.SlotSize]...)
	}
	for n := uint32(0); n < count; n += chunkSlots {
		b = append(b, c[n/chunkSlots].hints[:min(count-n, chunkSlots)*format.HintSize]...)
	}
	return b
}
