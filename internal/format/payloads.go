package format

import (
	"maps"
	"slices"
)

// LogEnd is what the meta file knows about the active segment.
type LogEnd struct {
	File    FileNumber // zero until the first append
	Salt    uint64
	Flushed Position // the log is on the disk up to here
	Clean   bool     // and nothing follows
	Residue bool     // as in SegmentRef
}

// Meta is the payload of the meta file.
type Meta struct {
	Ready   bool // the other small files exist
	End     LogEnd
	Keys    map[string][]byte // raft's own
	KeyRing []byte            // under FlagSealed
}

// The stable keys of raft's vote.
const (
	VoteTermKey      = "LastVoteTerm"
	VoteCandidateKey = "LastVoteCand"
)

// TermKey is the stable key of raft's term.
const TermKey = "CurrentTerm"

// IsRaftKey reports whether key is one of those for raft's term and vote.
func IsRaftKey(key string) bool {
	return key == TermKey || key == VoteTermKey || key == VoteCandidateKey
}

// Append encodes m.
func (m Meta) Append(b []byte) []byte {
	b = appendFlag(b, m.Ready)
	b = le.AppendUint32(b, uint32(m.End.File))
	b = le.AppendUint64(b, m.End.Salt)
	b = appendPosition(b, m.End.Flushed)
	b = appendFlag(appendFlag(b, m.End.Clean), m.End.Residue)
	return appendKeys(b, m.Keys, m.KeyRing)
}

// DecodeMeta decodes the payload of the meta file.
func DecodeMeta(b []byte) (Meta, error) {
	c := cursor{rest: b}
	m := Meta{
		Ready: c.flag(),
		End:   LogEnd{File: FileNumber(c.u32()), Salt: c.u64(), Flushed: c.position(), Clean: c.flag(), Residue: c.flag()},
	}
	m.Keys, m.KeyRing = c.keys()
	return m, c.finish()
}

// Hold keeps the entry at Index and all later ones, unless it is Lost.
type Hold struct {
	Name  string
	Index uint64
	Lost  bool
}

// Keys is the payload of the keys file.
type Keys struct {
	Keys    map[string][]byte
	Holds   []Hold // sorted by name
	KeyRing []byte // a copy of the one in Meta
	// Values is encoded only if there is a values file, under FlagValues.
	Values ValuesRef
}

// Append encodes k.
func (k Keys) Append(b []byte) []byte {
	b = le.AppendUint32(appendKeys(b, k.Keys, k.KeyRing), uint32(len(k.Holds)))
	for _, h := range k.Holds {
		b = appendFlag(le.AppendUint64(appendBlob(b, h.Name), h.Index), h.Lost)
	}
	if k.Values != (ValuesRef{}) {
		b = le.AppendUint64(le.AppendUint64(b, k.Values.Generation), uint64(k.Values.Length))
	}
	return b
}

// DecodeKeys decodes the payload of the keys file.
func DecodeKeys(b []byte) (Keys, error) {
	c := cursor{rest: b}
	var k Keys
	k.Keys, k.KeyRing = c.keys()
	for range c.count(4 + 8 + 4) {
		k.Holds = append(k.Holds, Hold{Name: string(c.blob()), Index: c.u64(), Lost: c.flag()})
	}
	if len(c.rest) > 0 {
		k.Values = ValuesRef{Generation: c.u64(), Length: int64(c.u64())}
		if k.Values.Generation == 0 || k.Values.Length < 0 {
			return Keys{}, ErrInvalid
		}
	}
	return k, c.finish()
}

// appendKeys encodes the ring as the value of the empty key, which no caller can set.
func appendKeys(b []byte, keys map[string][]byte, ring []byte) []byte {
	if ring == nil {
		b = le.AppendUint32(b, uint32(len(keys)))
	} else {
		b = appendBlob(appendBlob(le.AppendUint32(b, uint32(len(keys)+1)), ""), ring)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		b = appendBlob(appendBlob(b, key), keys[key])
	}
	return b
}

func (c *cursor) keys() (keys map[string][]byte, ring []byte) {
	keys = map[string][]byte{}
	for range c.count(4 + 4) {
		key := string(c.blob())
		keys[key] = c.blob()
	}
	ring = keys[""]
	delete(keys, "")
	return keys, ring
}

// Membership is a copy of one configuration entry.
type Membership struct {
	Index, Term uint64
	Data        []byte
}

// History is the payload of the configuration DB.
type History struct {
	Changed Position     // the end of the last frame that changed Items
	Items   []Membership // in ascending order of index
}

const (
	// HistoryFixedSize is the size of a history with no item.
	HistoryFixedSize = 12 + 4
	// MembershipFixedSize is what an item adds to its Data.
	MembershipFixedSize = 8 + 8 + 4
)

// Append encodes h.
func (h History) Append(b []byte) []byte {
	b = le.AppendUint32(appendPosition(b, h.Changed), uint32(len(h.Items)))
	for _, item := range h.Items {
		b = appendBlob(le.AppendUint64(le.AppendUint64(b, item.Index), item.Term), item.Data)
	}
	return b
}

// DecodeHistory decodes the payload of the configuration DB.
func DecodeHistory(b []byte) (History, error) {
	c := cursor{rest: b}
	h := History{Changed: c.position()}
	for range c.count(MembershipFixedSize) {
		h.Items = append(h.Items, Membership{Index: c.u64(), Term: c.u64(), Data: c.blob()})
	}
	return h, c.finish()
}
