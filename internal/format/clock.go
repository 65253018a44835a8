package format

import (
	"math"
	"time"
)

// Correction says that from the store's clock From on, the real time was that clock plus Offset.
type Correction struct{ From, Offset int64 }

// Corrections is the payload of the clock file, in ascending order of From. Before the first, the
// store's clock was the real time.
type Corrections []Correction

// Append appends the payload to b.
func (cs Corrections) Append(b []byte) []byte {
	for _, c := range cs {
		b = le.AppendUint64(le.AppendUint64(b, uint64(c.From)), uint64(c.Offset))
	}
	return b
}

// DecodeCorrections returns the corrections in a payload.
func DecodeCorrections(b []byte) (cs Corrections, err error) {
	const size = 16
	if len(b)%size != 0 {
		return nil, ErrInvalid
	}
	for ; len(b) > 0; b = b[size:] {
		cs = append(cs, Correction{From: int64(le.Uint64(b)), Offset: int64(le.Uint64(b[8:]))})
	}
	return cs, nil
}

// Real returns the real time of a reading of the store's clock. The latest wall clock is the one
// that is believed, so nothing counts as stored after a later correction began.
func (cs Corrections) Real(stored time.Time) time.Time {
	if len(cs) == 0 {
		return stored
	}
	clock, offset, latest := stored.UnixNano(), int64(0), int64(math.MaxInt64)
	for _, c := range cs {
		if c.From <= clock {
			offset = c.Offset
		} else {
			latest = min(latest, c.From+c.Offset)
		}
	}
	return time.Unix(0, min(clock+offset, latest))
}
