package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/raft"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The membership of a new cluster comes from a peers.json, in either of
// raft's two forms:
//
//	[{"id": "n1", "address": "10.0.0.1:7000", "non_voter": false}]
//	["10.0.0.1:7000"]
//
// People edit that file by hand, during an outage. So it may be in any encoding that an
// editor saves, and a mistake is reported with its line and column. Where raft would
// overlook a misspelt field, and so make a voter of a server that is none, this refuses.

const maxPeersFile = 1 << 20

// voters is how many a peers file may have.
type voters bool

const oneVoter, anyVoters voters = true, false

func readPeersFile(path string, allowed voters) (raft.Configuration, error) {
	file, err := os.Open(path)
	if err != nil {
		return raft.Configuration{}, err
	}
	defer file.Close()
	members, err := parsePeers(file, allowed)
	if err != nil {
		return members, fmt.Errorf("%s: %w", path, err)
	}
	return members, nil
}

// parsePeers returns the membership in a file.
func parsePeers(file io.Reader, allowed voters) (raft.Configuration, error) {
	raw, err := io.ReadAll(io.LimitReader(file, maxPeersFile+1))
	if err != nil {
		return raft.Configuration{}, err
	} else if len(raw) > maxPeersFile {
		return raft.Configuration{}, errors.New("it is over 1 MiB, which is too large for a list of servers")
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	if err != nil {
		return raft.Configuration{}, err
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\ufeff"))
	p := &peersParser{text: []byte(text), allowed: allowed}
	if err := p.parse(); err != nil {
		return raft.Configuration{}, err
	}
	return raft.Configuration{Servers: p.servers}, nil
}

type peersParser struct {
	text    []byte
	decoder *json.Decoder
	servers []raft.Server
	voter   raft.ServerID
	allowed voters
}

// mistake returns an error for the character at offset.
func (p *peersParser) mistake(offset int, format string, args ...any) error {
	before := p.text[:max(0, min(offset, len(p.text)))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("line %d, column %d: %s",
		bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1, fmt.Sprintf(format, args...))
}

// token returns the next token and where it starts. The text is known to be JSON.
func (p *peersParser) token() (json.Token, int) {
	rest := bytes.TrimLeft(p.text[p.decoder.InputOffset():], " \t\n,:")
	token, _ := p.decoder.Token()
	return token, len(p.text) - len(rest)
}

func (p *peersParser) parse() error {
	if err := p.checkSyntax(); err != nil {
		return err
	}
	p.decoder = json.NewDecoder(bytes.NewReader(p.text))
	token, at := p.token()
	if token != json.Delim('[') {
		return p.mistake(at, `the file must be a list, such as [{"id": "n1", "address": "10.0.0.1:7000"}]`)
	}
	for p.decoder.More() {
		token, at := p.token()
		var server raft.Server
		var err error
		if address, ok := token.(string); ok {
			server = raft.Server{ID: raft.ServerID(address), Address: raft.ServerAddress(address)}
		} else if token != json.Delim('{') {
			err = p.mistake(at, `a server is an object with an "id" and an "address", or an address in quotes`)
		} else {
			server, err = p.object()
		}
		if err == nil {
			err = p.add(server, at)
		}
		if err != nil {
			return err
		}
	}
	_, at = p.token()
	if p.voter == "" && p.allowed == oneVoter {
		return p.mistake(at, "the list has no voter: it needs the node that starts the new cluster")
	}
	return nil
}

func (p *peersParser) checkSyntax() error {
	if len(bytes.TrimSpace(p.text)) == 0 {
		return errors.New("the file is empty")
	}
	if zero := bytes.IndexByte(p.text, 0); zero >= 0 {
		return p.mistake(zero, "this seems to be UTF-16 with no byte-order mark: save the file as UTF-8")
	}
	if !utf8.Valid(p.text) {
		return p.mistake(bytes.IndexRune(p.text, utf8.RuneError),
			"this is neither UTF-8 nor UTF-16: save the file as one of those")
	}
	syntax, wrong := errors.AsType[*json.SyntaxError](json.Unmarshal(append(p.text, '\n'), new(json.RawMessage)))
	if !wrong {
		return nil
	}
	at := int(syntax.Offset) - 1
	found, _ := utf8.DecodeRune(p.text[min(at, len(p.text)):])
	switch before := bytes.TrimSpace(p.text[:min(at, len(p.text))]); {
	case at >= len(p.text):
		return p.mistake(len(before), "the file ends before the list does")
	case (found == ']' || found == '}') && bytes.HasSuffix(before, []byte(",")):
		return p.mistake(len(before)-1, "JSON allows no comma before %q", found)
	case found == '/' || found == '#':
		return p.mistake(at, "JSON has no comments")
	case strings.ContainsRune("'‘’“”„", found):
		return p.mistake(at, `JSON needs straight double quotes ("), not %q`, found)
	case found >= utf8.RuneSelf:
		return p.mistake(at, "%+q does not belong here", found)
	}
	return p.mistake(at, "%v", syntax)
}

// object reads the rest of a server whose opening brace has been read.
func (p *peersParser) object() (server raft.Server, err error) {
	seen := map[string]bool{}
	for p.decoder.More() {
		token, fieldAt := p.token()
		written, _ := token.(string)
		field := strings.ToLower(written) // as raft reads it
		value, at := p.token()
		text, isText := value.(string)
		nonVoter, isFlag := value.(bool)
		switch {
		case seen[field]:
			return server, p.mistake(fieldAt, "this server has %q twice", written)
		case field == "id" && isText:
			server.ID = raft.ServerID(text)
		case field == "address" && isText:
			server.Address = raft.ServerAddress(text)
		case field == "id" || field == "address":
			return server, p.mistake(at, "the value of %q must be in quotes", written)
		case field != "non_voter":
			return server, p.mistake(fieldAt, `%q is no field of a server: they are "id", "address" and "non_voter"`,
				written)
		case !isFlag && value != nil:
			return server, p.mistake(at, "the value of %q must be true or false, without quotes", written)
		case nonVoter:
			server.Suffrage = raft.Nonvoter
		}
		seen[field] = true
	}
	p.token()
	return server, nil
}

func (p *peersParser) add(server raft.Server, at int) error {
	for _, field := range [][2]string{{"id", string(server.ID)}, {"address", string(server.Address)}} {
		if field[1] == "" {
			return p.mistake(at, "this server has no %q", field[0])
		}
		if invisibleEnd.MatchString(field[1]) {
			return p.mistake(at, "the %s %+q starts or ends with a space or an invisible character", field[0], field[1])
		}
	}
	for _, other := range p.servers {
		if other.ID == server.ID || other.Address == server.Address {
			return p.mistake(at, "%q at %q repeats the id or the address of %q at %q",
				server.ID, server.Address, other.ID, other.Address)
		}
	}
	if server.Suffrage == raft.Voter {
		if p.voter != "" && p.allowed == oneVoter {
			return p.mistake(at, "%q is a second voter, after %q. Only one is allowed, because two nodes "+
				"that are recovered apart could hold different entries under one index and term. "+
				"Keep one, and add the others, empty, once it leads", server.ID, p.voter)
		}
		p.voter = server.ID
	}
	p.servers = append(p.servers, server)
	return nil
}

// invisibleEnd matches text that starts or ends with a space or a formatting character.
var invisibleEnd = regexp.MustCompile(`^[\s\v\x85\pZ\p{Cf}]|[\s\v\x85\pZ\p{Cf}]$`)
