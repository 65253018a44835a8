package logstate

import (
	"fmt"
	"math"
)

// Range is the indexes from First to Last, inclusive. A nil *Range is no entry.
type Range struct{ First, Last uint64 }

// Unknown as the end of a range stands for the end of a log that is not known.
const Unknown = math.MaxUint64

func (r *Range) String() string {
	switch {
	case r == nil:
		return "no entry"
	case r.Last == Unknown:
		return fmt.Sprintf("any entries from %d on", r.First)
	case r.Last == r.First:
		return fmt.Sprintf("entry %d", r.First)
	}
	return fmt.Sprintf("entries %d-%d", r.First, r.Last)
}

// MarshalJSON gives null for an end that is not known.
func (r *Range) MarshalJSON() ([]byte, error) {
	if r.Last == Unknown {
		return fmt.Appendf(nil, `{"first":%d,"last":null}`, r.First), nil
	}
	return fmt.Appendf(nil, `{"first":%d,"last":%d}`, r.First, r.Last), nil
}
