package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// valueTag is in every value of the application's that has room for it.
const valueTag = "\xfevalue\xfd:"

// keys returns what a careful operator would give Open: the current key, and the previous
// one only until an Open with the current one has succeeded.
func (w *world) keys() lowtide.KeyWrapper {
	if w.key == 0 {
		return nil
	}
	secret := func(key uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 24), key) }
	keys, _ := lowtide.StaticKeys(secret(w.key), secret(w.storedKey)) // their length is right
	if w.service {
		return struct{ lowtide.KeyWrapper }{keys}
	}
	return keys
}

func (w *world) sealOverhead() int64 {
	if w.key == 0 {
		return 0
	}
	return format.SealOverhead
}

// checkSealed confirms that if the store claims to have nothing plain, no file on disk has.
func (w *world) checkSealed(disk *simdisk.Disk) error {
	if stats := w.store.Stats(); (stats.DataKeys > 0) != (w.key != 0) || stats.Encrypted && stats.PlainFiles {
		return fmt.Errorf("with key %d, the store reports %+v", w.key, stats)
	} else if stats.PlainFiles {
		return nil
	}
	w.run.SealChecks++
	for _, name := range disk.Files(storePath) {
		data, err := disk.ReadFile(name)
		if err != nil {
			return err
		}
		if at := max(bytes.Index(data, []byte(tag)), bytes.Index(data, []byte(valueTag))); at >= 0 {
			return fmt.Errorf("the store claims to be encrypted, and %s has plain bytes at offset %d", name, at)
		}
	}
	return nil
}

// checkResealed follows a step of the background work, or a Purge, that had something to seal.
func (w *world) checkResealed(purged bool) error {
	stats := w.store.Stats()
	if purged && (stats.PlainFiles || stats.PlainEntries != 0 || stats.Rekeying || stats.DataKeys != 1) {
		return errors.New("something is still plain, or under an older data key, after Purge")
	}
	return w.checkSealed(keepNone(w.disk))
}

// outline hides which bytes of ciphertext happen to be zero, so that they do not steer the
// choice of what to damage.
func (w *world) outline(data []byte) []byte {
	if w.key == 0 {
		return data
	}
	const grain = 32
	outline, zeros, ones := make([]byte, 0, len(data)), make([]byte, grain), bytes.Repeat([]byte{1}, grain)
	for piece := range slices.Chunk(data, grain) {
		if !bytes.HasPrefix(zeros, piece) {
			piece = ones[:len(piece)]
		}
		outline = append(outline, piece...)
	}
	return outline
}
