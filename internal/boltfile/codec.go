package boltfile

import (
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
)

// reading takes both time formats. It refuses a field that it does not know, since
// that is what damage to a field's name looks like.
var reading = func() *codec.MsgpackHandle {
	handle := new(codec.MsgpackHandle)
	handle.ErrorIfNoField = true
	return handle
}()

// writing makes one of the two time formats. go-msgpack v0.5.5 reads only the old
// one, v1.1.5 only the new one, and v2 both.
func writing(newTimes bool) *codec.MsgpackHandle {
	handle := new(codec.MsgpackHandle)
	handle.TimeNotBuiltin = !newTimes
	return handle
}

// hasNewTime reports whether an encoded entry has a time in the new format. The old
// one is time.Time.MarshalBinary's 15 or 16 bytes in a string. The new one has at
// most 12 bytes, and is nil for the zero time. An old raft wrote no time at all.
func hasNewTime(value []byte) bool {
	const shortestOld = 1 + 15
	var fields map[string]codec.Raw
	if err := codec.NewDecoderBytes(value, reading).Decode(&fields); err != nil {
		return false // reading the entry says what is wrong with it
	}
	encoded, ok := fields["AppendedAt"]
	return ok && len(encoded) < shortestOld
}

func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// decode fills the zero entry from the value stored under index.
func decode(decoder *codec.Decoder, index uint64, value []byte, entry *raft.Log) error {
	decoder.ResetBytes(value)
	err := decoder.Decode(entry)
	switch {
	case err != nil:
		return fmt.Errorf("entry %d does not decode: %q", index, err.Error()) // it can quote stored bytes
	case decoder.NumBytesRead() != len(value):
		return fmt.Errorf("entry %d ends after %d of its %d bytes", index, decoder.NumBytesRead(), len(value))
	case entry.Index != index:
		return fmt.Errorf("entry %d is stored as entry %d", entry.Index, index)
	}
	return nil
}
