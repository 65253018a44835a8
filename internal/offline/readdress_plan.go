package offline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// addresses has the new address of each member.
type addresses map[raft.ServerID]raft.ServerAddress

// Move is a member with its new address.
type Move struct {
	ID      raft.ServerID      `json:"id"`
	Address raft.ServerAddress `json:"from"`
	To      raft.ServerAddress `json:"to"`
}

// decideMoves pairs the present members with a peers file, whose IDs and addresses are unique.
func decideMoves(present, wanted []raft.Server) (addresses, []Move, error) {
	book := addresses{}
	for _, server := range wanted {
		book[server.ID] = server.Address
	}
	var moves []Move
	for _, server := range present {
		if to, found := book[server.ID]; found {
			moves = append(moves, Move{server.ID, server.Address, to})
		}
	}
	if len(moves) != len(present) || len(moves) != len(wanted) {
		return nil, nil, fmt.Errorf("the peers file names %s, and this node's members are %s. Only addresses can change: "+
			"name just those, or replace this node if it has missed a change of members", listIDs(wanted), listIDs(present))
	}
	for _, move := range moves {
		if move.To != move.Address && string(move.ID) == string(move.Address) {
			return nil, nil, errAddressIsID(move.ID)
		}
	}
	return book, moves, nil
}

// errAddressIsID is also for protocol 2, which nothing else in a node's files tells from 3.
func errAddressIsID(id raft.ServerID) error {
	return fmt.Errorf("the ID of %q is its address, as under raft's protocols before 3, so the address cannot change "+
		`alone. Move the members one at a time through the leader, or use "lowtide recover"`, id)
}

// listIDs names some servers in a message.
func listIDs(servers []raft.Server) string {
	var ids []string
	for _, server := range servers {
		ids = append(ids, fmt.Sprintf("%q", server.ID))
	}
	return strings.Join(ids, ", ")
}

// apply returns c with the new addresses, or nil if it has them. Whoever has left keeps the old
// one. byAddress says that c is stored as the older protocols do, with no IDs.
func (book addresses) apply(c raft.Configuration, byAddress bool) (*raft.Configuration, error) {
	moved := c.Clone()
	for i, server := range c.Servers {
		to, found := book[server.ID]
		if !found || to == server.Address {
			continue
		}
		if byAddress {
			return nil, errAddressIsID(server.ID)
		}
		moved.Servers[i].Address = to
	}
	if slices.Equal(moved.Servers, c.Servers) {
		return nil, nil
	}
	return &moved, nil
}

// votedFor starts a stored candidate that is named by ID. No address is like that, so raft grants
// nobody a vote in that term.
const votedFor = "\x00member "

// decideVote returns the candidate to store before any membership changes, and the one to end with.
//
// Raft stores a candidate's address. Where members trade addresses, a run after an interruption could
// not tell an old one from a new one, and would hand the vote to another member. So the ID stands in meanwhile.
func decideVote(candidate string, moves []Move) (first, final string) {
	at := slices.IndexFunc(moves, func(m Move) bool {
		return candidate == string(m.Address) || candidate == votedFor+string(m.ID)
	})
	if at < 0 {
		return candidate, candidate
	}
	voted := moves[at]
	if slices.ContainsFunc(moves, func(m Move) bool { return m.ID != voted.ID && m.Address == voted.To }) {
		return votedFor + string(voted.ID), string(voted.To)
	}
	return string(voted.To), string(voted.To)
}
