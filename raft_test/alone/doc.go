// Package alone tests the rules by which a store, with no transport wrapper, keeps raft from
// acting on entries that it has deleted. They are in docs/durability.md.
package alone
