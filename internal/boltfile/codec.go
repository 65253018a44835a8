package boltfile

import (
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
)

var (
	// reading takes both time formats. It refuses a field that it does not know,
	// since that is what damage to a field's name looks like.
	reading = new(codec.MsgpackHandle)
	// writing makes the old time format, which every raft-boltdb reads.
	writing = new(codec.MsgpackHandle)
)

func init() { reading.ErrorIfNoField, writing.TimeNotBuiltin = true, true }

func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// decode fills the zero entry from the value stored under index.
func decode(decoder *codec.Decoder, index uint64, value []byte, entry *raft.Log) error {
	decoder.ResetBytes(value)
	switch err := decoder.Decode(entry); {
	case err != nil:
		return fmt.Errorf("entry %d does not decode: %q", index, err.Error()) // it can quote stored bytes
	case decoder.NumBytesRead() != len(value):
		return fmt.Errorf("entry %d ends after %d of its %d bytes", index, decoder.NumBytesRead(), len(value))
	case entry.Index != index:
		return fmt.Errorf("entry %d is stored as entry %d", entry.Index, index)
	}
	return nil
}
