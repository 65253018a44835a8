package format

import (
	"encoding/hex"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var fieldRow = regexp.MustCompile("^\\| (\\d+) \\| (\\d+) \\| [^|]+ \\| `([0-9a-f]+)` \\|")

// documented returns the example in each of docs/format.md's tables of fields,
// by heading, having checked the offsets and sizes beside it.
func documented(t *testing.T) map[string][]byte {
	page, err := os.ReadFile("../../docs/format.md")
	require.NoError(t, err)
	examples, heading := map[string][]byte{}, ""
	ofTheLog, _, _ := strings.Cut(string(page), "\n## Snapshots\n") // package snapdir checks the rest
	for line := range strings.Lines(ofTheLog) {
		if title, ok := strings.CutPrefix(line, "### "); ok {
			heading = strings.TrimSpace(title)
		}
		if row := fieldRow.FindStringSubmatch(line); row != nil {
			field, err := hex.DecodeString(row[3])
			require.NoError(t, err, line)
			require.Equal(t, row[1:3], []string{strconv.Itoa(len(examples[heading])), strconv.Itoa(len(field))}, line)
			examples[heading] = append(examples[heading], field...)
		}
	}
	return examples
}

// The examples are golden: stores on users' disks have these bytes.
func TestTheCodeWritesWhatTheDocumentShows(t *testing.T) {
	require.Equal(t, documented(t), map[string][]byte{
		"Segment header":                  encoded(sampleSegment),
		"Frame header":                    encodeFrame(sampleFrame),
		"Record":                          encodeRecord(sampleEntry),
		"Deletion":                        encoded(sampleDeletion),
		"Checkpoint":                      encoded(sampleCheckpoint),
		"Index header":                    encoded(sampleIndex),
		"Slot":                            encodeSlot(sampleSlot),
		"Image":                           AppendImage(nil, MetaMagic, sampleImage, []byte("abc")),
		"Payload of meta":                 encoded(sampleMeta),
		"Payload of keys":                 encoded(sampleKeys),
		"End of keys, with a values file": encoded(Keys{Values: sampleValuesRef})[len(encoded(Keys{})):],
		"Value record":                    append(encodeValueHead(sampleValueHead), "xyz"...),
		"Payload of conf":                 encoded(sampleHistory),
		"Payload of clock":                encoded(Corrections{{From: 0x3132333435363738, Offset: -1e9}}),
	})
}

// reads checks that decode turns b into want, and refuses every part of b.
func reads[T any](t *testing.T, b []byte, decode func([]byte) (T, error), want T) {
	t.Helper()
	got, err := decode(b)
	require.NoError(t, err)
	require.Equal(t, want, got)
	for n := range b {
		_, err := decode(b[:n:n])
		require.ErrorIs(t, err, ErrInvalid, "%T cut to %d bytes", want, n)
	}
}

func TestTheCodeReadsWhatTheDocumentShows(t *testing.T) {
	examples, image := documented(t), sampleImage
	image.Length, image.Sum = 3, Sum(0, []byte("abc"))
	reads(t, examples["Segment header"], DecodeSegmentHeader, sampleSegment)
	reads(t, examples["Frame header"], decodeFrame, sampleFrame)
	reads(t, examples["Record"], decodeRecord, sampleEntry)
	reads(t, examples["Deletion"], DecodeDeletion, sampleDeletion)
	reads(t, examples["Checkpoint"], DecodeCheckpoint, sampleCheckpoint)
	reads(t, examples["Index header"], DecodeIndexHeader, sampleIndex)
	reads(t, examples["Slot"], decodeSlot, sampleSlot)
	reads(t, examples["Image"][:ImageHeaderSize], decodeImage, image)
	reads(t, examples["Payload of meta"], DecodeMeta, sampleMeta)
	reads(t, examples["Payload of keys"], DecodeKeys, sampleKeys)
	reads(t, examples["Payload of conf"], DecodeHistory, sampleHistory)
	reads(t, examples["Value record"][:sampleValueHead.ValueOffset()], decodeValueHead, sampleValueHead)

	keys, err := DecodeKeys(append(examples["Payload of keys"], examples["End of keys, with a values file"]...))
	require.NoError(t, err)
	require.Equal(t, Keys{Keys: sampleKeys.Keys, Holds: sampleKeys.Holds, Values: sampleValuesRef}, keys)
}
