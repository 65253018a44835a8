package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const cleanPeers = `[
  {"id": "né𝟏", "address": "10.0.0.1:7000", "non_voter": false},
  {"ID": "n2", "Address": "10.0.0.2:7000", "non_voter": true}
]
`

func inUTF16(text string, order binary.AppendByteOrder) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

// asSaved returns text as each kind of editor saves it.
func asSaved(text string) (all []string) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		form := strings.ReplaceAll(text, "\n", end)
		marked := "\ufeff" + form
		all = append(all, form, marked, inUTF16(marked, binary.LittleEndian), inUTF16(marked, binary.BigEndian))
	}
	return all
}

func TestEveryEncodingGivesWhatRaftReadsFromACleanFile(t *testing.T) {
	for text, read := range map[string]func(string) (raft.Configuration, error){cleanPeers: raft.ReadConfigJSON, `["a:1"]`: raft.ReadPeersJSON} {
		path := filepath.Join(t.TempDir(), "peers.json")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		want, err := read(path)
		require.NoError(t, err)
		for _, form := range asSaved(text) {
			got, err := parsePeers(strings.NewReader(form), oneVoter)
			require.NoError(t, err, "%q", form)
			assert.Equal(t, want.Servers, got)
		}
	}
}

func TestAMistakeNamesItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"[\n  {\"id\": \"a\", \"address\": \"b\"},\n]": "line 2, column 30: JSON allows no comma before ']'",
		"[\n  // the survivor\n]":                      "line 2, column 3: JSON has no comments",
		`[{“id”: "a"}]`:                                "line 1, column 3: JSON needs straight double quotes",
		"[\u00a0]":                                     `line 1, column 2: '\u00a0' does not belong here`,
		"[\n  \"a\"\n":                                 "line 2, column 6: the file ends before the list does",
		`["a"] ["b"]`:                                  "line 1, column 7: invalid character",
		`{"id": "a", "address": "b"}`:                  "line 1, column 1: the file must be a list",
		"```json\n[]\n```":                             "line 1, column 1: JSON has no backquotes",
		`[7]`:                                          "line 1, column 2: a server is an object",
		`[{"id": 1, "address": "b"}]`:                  `line 1, column 9: the value of "id" must be in quotes`,
		`[{"id": "a"}]`:                                `line 1, column 2: this server has no "address"`,
		`[{"id": "a", "id": "b"}]`:                     `line 1, column 14: this server has "id" twice`,
		`[{"id": "a", "nonvoter": true}]`:              `line 1, column 14: "nonvoter" is no field`,
		`[{"id": "a", "non_voter": "no"}]`:             "line 1, column 27: the value of \"non_voter\" must be true or false",
		`["a "]`:                                       "starts or ends with a space",
		`["a", "a"]`:                                   "line 1, column 7: \"a\" at \"a\" repeats",
		`["a", "b"]`:                                   "line 1, column 7: \"b\" is a second voter, after \"a\". Only one is allowed, because",
		`[]`:                                           "line 1, column 2: the list has no voter",
		" \n":                                          "the file is empty",
	} {
		for _, form := range asSaved(text) {
			_, err := parsePeers(strings.NewReader(form), oneVoter)
			assert.ErrorContains(t, err, want, "%q", form)
		}
	}
	_, err := parsePeers(strings.NewReader("[\"n\xe9\"]"), oneVoter)
	assert.ErrorContains(t, err, "line 1, column 4: this is neither UTF-8 nor UTF-16")
	_, err = parsePeers(strings.NewReader(inUTF16(cleanPeers, binary.LittleEndian)), oneVoter)
	assert.ErrorContains(t, err, "line 1, column 2: this seems to be UTF-16 with no byte-order mark")
	_, err = parsePeers(strings.NewReader(strings.Repeat(" ", maxPeersFile+1)), oneVoter)
	assert.ErrorContains(t, err, "too large")
}

func FuzzPeersFile(f *testing.F) {
	for _, form := range asSaved(cleanPeers) {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, text string) {
		members, err := parsePeers(strings.NewReader(text), oneVoter)
		voters := 0
		for _, server := range members {
			if require.True(t, server.ID != "" && server.Address != ""); server.Suffrage == raft.Voter {
				voters++
			}
		}
		require.Equal(t, err == nil, voters == 1)
	})
}
