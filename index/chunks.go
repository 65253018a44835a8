package index

import "github.com/lowtide/lowtide/internal/format"

const (
	chunkSlots = 512
	chunkSize  = chunkSlots * format.SlotSize
)

// chunks are encoded slots on the heap. They grow without being copied, so no
// commit pays for the slots before it, and readers of those are not disturbed.
type chunks []*[chunkSize]byte

// chunksOf copies encoded slots.
func chunksOf(slots []byte) (c chunks) {
	for len(slots) > 0 {
		chunk := new([chunkSize]byte)
		c, slots = append(c, chunk), slots[copy(chunk[:], slots):]
	}
	return c
}

// at returns the bytes of slot n, or nil if there is no room for it yet.
func (c chunks) at(n uint32) []byte {
	if int(n/chunkSlots) >= len(c) {
		return nil
	}
	return c[n/chunkSlots][n%chunkSlots*format.SlotSize:][:format.SlotSize]
}

// put encodes slots from slot n on, and returns c with any chunks that it added.
func (c chunks) put(salt uint64, n uint32, slots []format.Slot) chunks {
	for _, slot := range slots {
		if c.at(n) == nil {
			c = append(c, new([chunkSize]byte))
		}
		slot.Put(c.at(n), salt, n)
		n++
	}
	return c
}

// appendTo appends the first count slots to b.
func (c chunks) appendTo(b []byte, count uint32) []byte {
	for i, left := 0, int(count)*format.SlotSize; left > 0; i, left = i+1, left-chunkSize {
		b = append(b, c[i][:min(left, chunkSize)]...)
	}
	return b
}
