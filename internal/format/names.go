package format

import (
	"fmt"
	"strconv"
	"strings"
)

// The small files in a store's directory.
const (
	MetaName    = "meta"
	KeysName    = "keys"
	HistoryName = "conf"
	ClockName   = "clock"
	// TempSuffix marks a small file that is still being made.
	TempSuffix = ".tmp"
)

// The two names of the values file.
const (
	OddValuesName  = "values-1"
	EvenValuesName = "values-2"
)

// FileNumber names a segment's file. A recycled file keeps its number, so
// numbers say nothing about the order of segments. Zero is no file.
type FileNumber uint32

// The two reserves have the first numbers.
const (
	FirstReserve  FileNumber = 1
	SecondReserve FileNumber = 2
)

// IsReserve reports whether the file is held back for checkpoints and deletions.
func (n FileNumber) IsReserve() bool { return n == FirstReserve || n == SecondReserve }

// SegmentName is the name of the segment's file.
func (n FileNumber) SegmentName() string {
	if n.IsReserve() {
		return fmt.Sprintf("reserve-%d.seg", n)
	}
	return fmt.Sprintf("%06d.seg", n)
}

// IndexName is the name of the segment's index file.
func (n FileNumber) IndexName() string { return fmt.Sprintf("%06d.idx", n) }

// ParseSegmentName accepts exactly what SegmentName returns.
func ParseSegmentName(name string) (FileNumber, bool) {
	n := parseNumber(strings.TrimPrefix(name, "reserve-"), ".seg")
	return n, n != 0 && n.SegmentName() == name
}

// ParseIndexName accepts exactly what IndexName returns.
func ParseIndexName(name string) (FileNumber, bool) {
	n := parseNumber(name, ".idx")
	return n, n != 0 && n.IndexName() == name
}

// parseNumber gives any number for a name that has none, whose own name then differs.
func parseNumber(name, suffix string) FileNumber {
	n, _ := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 32)
	return FileNumber(n)
}
