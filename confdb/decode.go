package confdb

import (
	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
)

// Membership returns the configuration that entry sets, under any version of
// raft's protocol. It reports false for any other entry, and for one that does
// not decode.
func Membership(entry *raft.Log) (raft.Configuration, bool) {
	switch entry.Type {
	case raft.LogConfiguration:
		return Decode(entry.Data)
	case raft.LogAddPeerDeprecated, raft.LogRemovePeerDeprecated:
		return DecodePeers(entry.Data)
	default:
		return raft.Configuration{}, false
	}
}

// Decode is raft.DecodeConfiguration for bytes that may be anything.
func Decode(data []byte) (configuration raft.Configuration, ok bool) {
	if !decode(data, &configuration) {
		return raft.Configuration{}, false
	}
	return configuration, true
}

// DecodePeers decodes the membership of raft's older protocols and of its first
// snapshots. Whatever the entry's type is called, that is the whole list of
// voters, each with its address for an ID.
//
// Raft lets the transport encode each address. This takes the bytes as they are,
// as both of raft's own transports do.
func DecodePeers(data []byte) (configuration raft.Configuration, ok bool) {
	var peers [][]byte
	if !decode(data, &peers) {
		return raft.Configuration{}, false
	}
	for _, peer := range peers {
		voter := raft.Server{Suffrage: raft.Voter, ID: raft.ServerID(peer), Address: raft.ServerAddress(peer)}
		configuration.Servers = append(configuration.Servers, voter)
	}
	return configuration, true
}

// EncodePeers returns the list of voters that raft keeps in a snapshot for its older protocols.
func EncodePeers(configuration raft.Configuration) (data []byte) {
	var peers [][]byte
	for _, server := range configuration.Servers {
		if server.Suffrage == raft.Voter {
			peers = append(peers, []byte(server.Address))
		}
	}
	codec.NewEncoderBytes(&data, new(codec.MsgpackHandle)).MustEncode(peers)
	return data
}

// decode stands in for raft's decoder, which panics on bad input and reads from
// a stream, so that it allocates whatever a length claims.
func decode[T any](data []byte, into *T) bool {
	var handle codec.MsgpackHandle
	handle.MaxInitLen, handle.MaxDepth = 16, 16
	return codec.NewDecoderBytes(data, &handle).Decode(into) == nil
}
