package boltfile

import (
	"cmp"
	"errors"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Contents says what a bolt database has of raft's. Another program's has neither.
type Contents struct{ Term, Entries bool }

var errSeenEnough = errors.New("seen enough")

// Peek looks into the bolt database at path. It reads only a few pages and takes no lock,
// since the database may be a large one that this very process has open.
func Peek(fsys vfs.FS, path string) (contents Contents, err error) {
	const tries = 5 // a writer's pages can change under a look
	for range tries {
		contents, err = peekOnce(fsys, path)
		if err == nil {
			break
		}
	}
	return contents, err
}

func peekOnce(fsys vfs.FS, path string) (contents Contents, err error) {
	mapping, err := fsys.Map(path)
	if err != nil {
		return contents, err
	}
	defer mapping.Close()
	fault := vfs.Guard(func() { contents, err = peek(mapping.Bytes()) })
	return contents, cmp.Or(fault, err)
}

func peek(data []byte) (Contents, error) {
	c := &checker{pages: pages{data: data}}
	root, err := c.readMeta()
	if err != nil {
		return Contents{}, err
	}
	headers := map[string][]byte{}
	err = c.bucket(root, func(name, header []byte, _ bool) error {
		headers[string(name)] = header
		return nil
	})
	if err != nil || headers[logsBucket] == nil || headers[confBucket] == nil {
		return Contents{}, err
	}

	var contents Contents
	err = c.bucket(headers[logsBucket], func(key, _ []byte, isBucket bool) error {
		contents.Entries = !isBucket && len(key) == len(indexKey(0))
		return errSeenEnough
	})
	if err != nil && !errors.Is(err, errSeenEnough) {
		return Contents{}, err
	}
	err = c.bucket(headers[confBucket], func(key, _ []byte, _ bool) error {
		contents.Term = contents.Term || string(key) == format.TermKey
		return nil
	})
	return contents, err
}
