package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/raft"
	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A peers.json has either of raft's two forms:
//
//	[{"id": "n1", "address": "10.0.0.1:7000", "non_voter": false}]
//	["10.0.0.1:7000"]
//
// People edit that file by hand, during an outage. So it may be in any encoding that an
// editor saves, and a mistake is reported with its line and column. Where raft would
// overlook a misspelt field, and so make a voter of a server that is none, this refuses.

const (
	examplePeers = `[{"id": "n1", "address": "10.0.0.1:7000"}]`
	maxPeersFile = 1 << 20
)

// peer is an item of a peers.json.
type peer struct {
	ID       raft.ServerID      `json:"id"`
	Address  raft.ServerAddress `json:"address"`
	NonVoter bool               `json:"non_voter"`
}

// voters is how many a peers file may have.
type voters bool

const oneVoter, anyVoters voters = true, false

func readPeersFile(path string, allowed voters) (raft.Configuration, error) {
	file, err := os.Open(path)
	if err != nil {
		return raft.Configuration{}, err
	}
	defer file.Close()
	servers, err := parsePeers(file, allowed)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return raft.Configuration{Servers: servers}, err
}

func parsePeers(file io.Reader, allowed voters) (servers []raft.Server, err error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encodings.BOMOverride(transform.Nop)), maxPeersFile+1))
	if err != nil {
		return nil, err
	}
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(string(text), "\ufeff")))
	p := peersParser{text, json.NewDecoder(bytes.NewReader(text))}
	if err := p.checkSyntax(); err != nil {
		return nil, err
	}
	opening, at := p.token()
	if opening != json.Delim('[') {
		return nil, p.mistake(at, "the file must be a list, such as %s", examplePeers)
	}
	var voter raft.ServerID
	for p.decoder.More() {
		at := p.offset()
		s, err := p.server()
		same := slices.IndexFunc(servers, func(other raft.Server) bool {
			return other.ID == s.ID || other.Address == s.Address
		})
		switch {
		case err != nil:
			return nil, err
		case same >= 0:
			return nil, p.mistake(at, "%q at %q repeats the id or the address of %q at %q",
				s.ID, s.Address, servers[same].ID, servers[same].Address)
		case s.Suffrage == raft.Voter && voter != "" && allowed == oneVoter:
			return nil, p.mistake(at, "%q is a second voter, after %q. Only one is allowed, because two nodes "+
				"that are recovered apart could hold different entries under one index and term. "+
				"Keep one, and add the others, empty, once it leads", s.ID, voter)
		case s.Suffrage == raft.Voter:
			voter = s.ID
		}
		servers = append(servers, s)
	}
	if voter == "" && allowed == oneVoter {
		return nil, p.mistake(p.offset(), "the list has no voter: it needs the node that starts the new cluster")
	}
	return servers, nil
}

// peersParser reads token by token, since Decode tells neither where a field is unknown nor that one is repeated.
type peersParser struct {
	text    []byte
	decoder *json.Decoder
}

// mistake returns an error for the character at offset.
func (p peersParser) mistake(offset int, format string, args ...any) error {
	before := p.text[:offset]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("line %d, column %d: %s",
		bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1, fmt.Sprintf(format, args...))
}

// offset returns where the next token starts.
func (p peersParser) offset() int {
	return len(p.text) - len(bytes.TrimLeft(p.text[p.decoder.InputOffset():], " \t\n,:"))
}

func (p peersParser) token() (token json.Token, offset int) {
	offset = p.offset()
	token, _ = p.decoder.Token() // the text is known to be JSON
	return token, offset
}

func (p peersParser) checkSyntax() error {
	syntax, wrong := errors.AsType[*json.SyntaxError](json.Unmarshal(append(p.text, '\n'), new(json.RawMessage)))
	switch {
	case len(p.text) > maxPeersFile:
		return errors.New("it is over 1 MiB, which is too large for a list of servers")
	case len(bytes.TrimSpace(p.text)) == 0:
		return errors.New("the file is empty")
	case bytes.Contains(p.text, []byte{0}):
		return p.mistake(bytes.IndexByte(p.text, 0),
			"this seems to be UTF-16 with no byte-order mark: save the file as UTF-8")
	case !utf8.Valid(p.text):
		return p.mistake(bytes.IndexRune(p.text, utf8.RuneError),
			"this is neither UTF-8 nor UTF-16: save the file as one of those")
	case !wrong:
		return nil
	}
	at := min(int(syntax.Offset)-1, len(p.text))
	found, _ := utf8.DecodeRune(p.text[at:])
	before := bytes.TrimRight(p.text[:at], " \t\n")
	switch {
	case at == len(p.text):
		return p.mistake(len(before), "the file ends before the list does")
	case (found == ']' || found == '}') && bytes.HasSuffix(before, []byte(",")):
		return p.mistake(len(before)-1, "JSON allows no comma before %q", found)
	case found == '`':
		return p.mistake(at, "JSON has no backquotes: leave out the lines of a Markdown fence")
	case found == '/' || found == '#':
		return p.mistake(at, "JSON has no comments")
	case strings.ContainsRune("'‘’“”„", found):
		return p.mistake(at, `JSON needs straight double quotes ("), not %q`, found)
	case found >= utf8.RuneSelf:
		return p.mistake(at, "%+q does not belong here", found)
	}
	return p.mistake(at, "%v", syntax)
}

// server reads an item of the list.
func (p peersParser) server() (s raft.Server, err error) {
	var item peer
	token, at := p.token()
	if address, ok := token.(string); ok {
		item = peer{ID: raft.ServerID(address), Address: raft.ServerAddress(address)}
	} else if token != json.Delim('{') {
		return s, p.mistake(at, `a server is an object with an "id" and an "address", or an address in quotes`)
	} else if err := p.fields(&item); err != nil {
		return s, err
	}
	invisible := func(r rune) bool { return unicode.In(r, unicode.White_Space, unicode.Cf) }
	for _, field := range [][2]string{{"id", string(item.ID)}, {"address", string(item.Address)}} {
		if field[1] == "" {
			return s, p.mistake(at, "this server has no %q", field[0])
		}
		if strings.TrimFunc(field[1], invisible) != field[1] {
			return s, p.mistake(at, "the %s %+q starts or ends with a space or an invisible character", field[0], field[1])
		}
	}
	if item.NonVoter {
		s.Suffrage = raft.Nonvoter
	}
	s.ID, s.Address = item.ID, item.Address
	return s, nil
}

// fields reads the rest of an object whose opening brace has been read.
func (p peersParser) fields(item *peer) error {
	targets := map[string]any{"id": &item.ID, "address": &item.Address, "non_voter": &item.NonVoter}
	for p.decoder.More() {
		written, at := p.token()
		field, valueAt := strings.ToLower(fmt.Sprint(written)), p.offset() // raft ignores case too
		target, known := targets[field]
		targets[field] = nil
		err := p.decoder.Decode(target)
		switch {
		case !known:
			return p.mistake(at, `%q is no field of a server: they are "id", "address" and "non_voter"`, written)
		case target == nil:
			return p.mistake(at, "this server has %q twice", written)
		case err != nil && field == "non_voter":
			return p.mistake(valueAt, "the value of %q must be true or false, without quotes", written)
		case err != nil:
			return p.mistake(valueAt, "the value of %q must be in quotes", written)
		}
	}
	p.token()
	return nil
}
