package boltfile

import (
	"encoding/binary"
	"math"
	"time"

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

// IndexKey is the key of an entry.
func IndexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// Encoder encodes entries in one of the two time formats. go-msgpack v0.5.5 reads only the old
// one, v1.1.5 only the new one, and v2 both.
type Encoder struct{ msgpack *codec.Encoder }

// Framing is the most that an entry takes in a file besides its data.
const Framing = 128

// NewEncoder returns an Encoder for the new time format, or else the old one.
func NewEncoder(newTimes bool) Encoder {
	handle := new(codec.MsgpackHandle)
	handle.TimeNotBuiltin = !newTimes
	return Encoder{codec.NewEncoderBytes(new([]byte), handle)}
}

// Encode returns the value of an entry.
func (e Encoder) Encode(entry raft.Log) ([]byte, error) {
	entry.AppendedAt = entry.AppendedAt.UTC() // the old time format cannot hold every zone
	value := make([]byte, 0, len(entry.Data)+len(entry.Extensions)+Framing)
	e.msgpack.ResetBytes(&value)
	err := e.msgpack.Encode(&entry)
	return value, err
}

// decoder keeps the library's, which is slow to make, once an entry has needed that.
type decoder struct{ msgpack *codec.Decoder }

// decode sets entry to the value that is stored under key. It may leave entry pointing into value.
func (d *decoder) decode(key, value []byte, entry *raft.Log) error {
	index := binary.BigEndian.Uint64(key)
	if decodeUsual(value, entry) && entry.Index == index {
		return nil
	}
	if d.msgpack == nil {
		d.msgpack = codec.NewDecoderBytes(nil, reading)
	}
	*entry = raft.Log{}
	d.msgpack.ResetBytes(value)
	err := d.msgpack.Decode(entry)
	switch {
	case err != nil:
		return damagef("entry %d does not decode: %q", index, err.Error()) // it can quote stored bytes
	case d.msgpack.NumBytesRead() != len(value):
		return damagef("entry %d ends after %d of its %d bytes", index, d.msgpack.NumBytesRead(), len(value))
	case entry.Index != index:
		return damagef("entry %d is stored as entry %d", entry.Index, index)
	}
	return nil
}

// decodeUsual decodes an entry in just the form that today's raft-boltdb gives it, which takes a
// tenth of the library's time. It reports whether value has that form.
func decodeUsual(value []byte, entry *raft.Log) bool {
	// Each name has its length before it, and the first also the number of fields.
	f := fields{rest: value, ok: true}
	at := f.bytes("\x86\xaaAppendedAt")
	entry.Data, entry.Extensions = f.bytes("\xa4Data"), f.bytes("\xaaExtensions")
	entry.Index, entry.Term = f.number("\xa5Index"), f.number("\xa4Term")
	kind := f.number("\xa4Type")
	entry.Type = raft.LogType(kind)
	if !f.ok || len(f.rest) > 0 || kind > math.MaxUint8 {
		return false
	}
	if len(at) != 8 {
		return entry.AppendedAt.UnmarshalBinary(at) == nil
	}
	const secondsBits = 34
	both := binary.BigEndian.Uint64(at)
	entry.AppendedAt = time.Unix(int64(both%(1<<secondsBits)), int64(both>>secondsBits)).UTC()
	return true
}

// fields reads named values of msgpack. ok turns false at anything unexpected.
type fields struct {
	rest []byte
	ok   bool
}

func (f *fields) take(n uint64) (taken []byte) {
	f.ok = f.ok && n <= uint64(len(f.rest))
	if f.ok {
		taken, f.rest = f.rest[:n:n], f.rest[n:]
	}
	return taken
}

func (f *fields) bigEndian(size uint64) (n uint64) {
	for _, b := range f.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

// tag returns the byte after a name, which tells the type of its value.
func (f *fields) tag(name string) (tag uint64) {
	f.ok = f.ok && len(f.rest) > len(name) && string(f.rest[:len(name)]) == name
	if f.ok {
		tag, f.rest = uint64(f.rest[len(name)]), f.rest[len(name)+1:]
	}
	return tag
}

func (f *fields) number(name string) uint64 {
	const uint8Tag, uint64Tag = 0xcc, 0xcf
	tag := f.tag(name)
	if uint8Tag <= tag && tag <= uint64Tag {
		return f.bigEndian(1 << (tag - uint8Tag))
	}
	f.ok = f.ok && tag <= math.MaxInt8 // a small number is its own tag
	return tag
}

func (f *fields) bytes(name string) []byte {
	const shortTag, nilTag, string16Tag, string32Tag = 0xa0, 0xc0, 0xda, 0xdb
	tag := f.tag(name)
	switch {
	case shortTag <= tag && tag < nilTag:
		return f.take(tag - shortTag)
	case tag == string16Tag, tag == string32Tag:
		return f.take(f.bigEndian(2 << (tag - string16Tag)))
	}
	f.ok = f.ok && tag == nilTag
	return nil
}
