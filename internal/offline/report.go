package offline

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/raft"
)

// The command prints this package's results as they are. So their JSON names are promised to
// users, and its templates name their fields. This file has the types that they are made of.

// Name is a stored name, which may be any bytes.
type Name string

// String quotes the name unless it is one plain word.
func (n Name) String() string {
	quoted := strconv.Quote(string(n))
	if n == "" || len(quoted) != len(n)+2 || strings.Contains(quoted, " ") {
		return quoted
	}
	return string(n)
}

// MarshalText writes as \xNN the bytes that JSON cannot carry.
func (n Name) MarshalText() (text []byte, err error) {
	for _, character := range strings.Split(string(n), "") {
		if utf8.ValidString(character) {
			text = append(text, character...)
		} else {
			text = fmt.Appendf(text, `\x%02x`, character)
		}
	}
	return text, nil
}

// List is a slice that is never null in JSON.
type List[T any] []T

// MarshalJSON gives [] for nil.
func (l List[T]) MarshalJSON() ([]byte, error) { return json.Marshal(append([]T{}, l...)) }

// Servers is the members of a cluster.
type Servers []raft.Server

func (list Servers) String() string {
	var parts []string
	for _, s := range list {
		parts = append(parts, fmt.Sprintf("%s at %s (%s)", Name(s.ID), Name(s.Address), strings.ToLower(s.Suffrage.String())))
	}
	return strings.Join(parts, ", ")
}

// MarshalJSON gives each one's id, address and suffrage.
func (list Servers) MarshalJSON() ([]byte, error) {
	type server struct {
		ID       Name   `json:"id"`
		Address  Name   `json:"address"`
		Suffrage string `json:"suffrage"`
	}
	var servers List[server]
	for _, s := range list {
		servers = append(servers, server{Name(s.ID), Name(s.Address), strings.ToLower(s.Suffrage.String())})
	}
	return json.Marshal(servers)
}

// MarshalJSON gives the snapshot's id, index and term, or null for the zero value.
func (s Snapshot) MarshalJSON() ([]byte, error) {
	if s.ID == "" {
		return []byte("null"), nil
	}
	return json.Marshal(map[string]any{"id": s.ID, "index": s.Index, "term": s.Term})
}
