package storedir

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// What the name of a store gains when a tool sets it aside. KeptName may add a number.
const (
	// StaleSuffix is a migration's, and is followed by the last index.
	StaleSuffix = ".stale-"
	// DamagedSuffix is a repair's.
	DamagedSuffix = ".damaged"
	// RecoveredSuffix is a recovery's. The snapshots past its cut gain AsideSuffix.
	RecoveredSuffix = ".before-recover"
	// ReaddressedSuffix is that of a change of addresses.
	ReaddressedSuffix = ".before-readdress"
)

// AsideSuffix names the store whose recovery sets a snapshot aside. The store that takes
// its place has another ID, and so has one that is restored there.
func AsideSuffix(store uint64) string { return fmt.Sprintf("%s-%016x", RecoveredSuffix, store) }

var (
	copyPattern = regexp.MustCompile(
		`^(?:(?:\.stale-(\d+)|\.damaged|\.before-(?:recover|readdress))(?:\.\d+)?|\.lowtide-new)$`)
	partialPattern = regexp.MustCompile(`^\.lowtide-[A-Z2-7]{8}\.partial$`)
	asidePattern   = regexp.MustCompile(`^\d+-\d+-\d+\.before-recover-[0-9a-f]{16}(\.\d+)?\.tmp$`)
)

// Copy is some of a node's state, not encrypted, that a tool has left in its directory.
type Copy struct {
	Path string `json:"path"`
	// KeptBecause says why only the operator may remove it. It is empty if a store that has
	// been verified makes it useless.
	KeptBecause string `json:"kept_because,omitempty"`
}

// Node says where to look for plain state, and what to judge it by.
type Node struct {
	FS vfs.FS
	// Path is the store, and Snapshots the directory of snapshots. That may be missing.
	Path, Snapshots string
	// ID is the store's, and Reached the last index that it is known to have had.
	ID, Reached uint64
}

// PlainCopies returns the copies beside the store that are plain, or may be.
func (n Node) PlainCopies() (copies []Copy, err error) {
	path := Resolve(n.FS, n.Path)
	beside, err := n.FS.List(filepath.Dir(path))
	for _, info := range beside {
		other := filepath.Join(filepath.Dir(path), info.Name)
		if partialPattern.MatchString(info.Name) && isPlainBackup(n.FS, other) {
			copies = append(copies, Copy{Path: other})
		}
		suffix, ours := strings.CutPrefix(info.Name, filepath.Base(path))
		match := copyPattern.FindStringSubmatch(suffix)
		if !ours || match == nil || info.Special || info.Dir && isEncrypted(n.FS, path+suffix) {
			continue
		}
		last, _ := strconv.ParseUint(match[1], 10, 64) // zero if it has none, and the largest if too long
		copies = append(copies, Copy{Path: path + suffix, KeptBecause: n.whyKeep(path, suffix, info, last)})
	}
	return copies, err
}

func (n Node) whyKeep(path, suffix string, info vfs.Info, last uint64) string {
	switch {
	case strings.HasPrefix(suffix, DamagedSuffix):
		return "it may have entries that the repair could not keep"
	case strings.HasPrefix(suffix, RecoveredSuffix): // nothing records whether it dropped any
		return "it may have entries that the recovery dropped"
	case last > n.Reached:
		return fmt.Sprintf("it goes up to index %d, which the store has not reached", last)
	case SwapPlanned(n.FS, path):
		return "a tool has not finished replacing the store"
	case suffix == CopySuffix:
		return ""
	case !info.Dir && mayHaveOthersBuckets(n.FS, path+suffix):
		return "it may have buckets of the program's own"
	case info.Dir && hasOthersFiles(n.FS, path+suffix):
		return "it may have files of the program's own"
	}
	return ""
}

// mayHaveOthersBuckets is false if the bolt file at path is known to have only those that raft-boltdb makes.
func mayHaveOthersBuckets(fsys vfs.FS, path string) bool {
	contents, err := boltfile.Peek(fsys, path)
	return err != nil || contents.Foreign
}

func hasOthersFiles(fsys vfs.FS, dir string) bool {
	others, err := BesideWAL(fsys, dir)
	return err != nil || len(others) > 0
}

// isEncrypted reports whether dir is known to be a store with nothing plain in it. Both small files
// have the key ring, and in a store that a repair has set aside one of them may be damaged.
func isEncrypted(fsys vfs.FS, dir string) bool {
	metaImage, metaErr := meta.ReadPair(meta.SpecOf(fsys, dir, format.MetaName))
	keysImage, keysErr := meta.ReadPair(meta.SpecOf(fsys, dir, format.KeysName))
	if metaErr == nil && keysErr == nil && metaImage.Store != keysImage.Store {
		return false
	}
	own, _ := format.DecodeMeta(metaImage.Payload) // what cannot be read has no ring
	keys, _ := format.DecodeKeys(keysImage.Payload)
	ring, err := seal.DecodeKeyRing(format.NewerRing(own.KeyRing, keys.KeyRing))
	return err == nil && !ring.Mixed
}

// isPlainBackup reports whether the file at path begins as a backup of a log without a key does.
func isPlainBackup(fsys vfs.FS, path string) bool {
	const ringLengthAt = 84
	start, err := vfs.ReadStart(fsys, path, ringLengthAt+4)
	return err == nil && len(start) == ringLengthAt+4 && string(start[ringLengthAt:]) == "\x00\x00\x00\x00"
}

// MissesSnapshots reports whether the node has snapshots somewhere else than where they are looked
// for. requested is its log's mark, which raft moves only after a snapshot.
func (n Node) MissesSnapshots(requested uint64) bool {
	is, _ := look(n.FS, n.Snapshots)
	return requested > 1 && is != directory
}

// PlainSnapshots counts the snapshots, finished or not, that may have plain state. It returns
// apart those that a recovery has set aside.
func (n Node) PlainSnapshots() (count int, aside []Copy, err error) {
	is, err := look(n.FS, n.Snapshots)
	if is != directory {
		return 0, nil, err
	}
	infos, err := n.FS.List(n.Snapshots)
	for _, info := range infos {
		path := filepath.Join(n.Snapshots, info.Name)
		switch {
		case !info.Dir || !PlainSnapshot(n.FS, path):
		case !asidePattern.MatchString(info.Name):
			count++
		case strings.Contains(info.Name, AsideSuffix(n.ID)):
			aside = append(aside, Copy{Path: path, KeptBecause: "the recovery that set it aside has not finished"})
		default:
			aside = append(aside, Copy{Path: path, KeptBecause: "it may have state that the recovery dropped"})
		}
	}
	return count, aside, err
}

// Remove removes the copy, unless a process has it locked. What a crash leaves of it, or brings
// back, is found again.
func (c Copy) Remove(fsys vfs.FS) error {
	lock, err := Like(fsys, c.Path).Lock(c.Path, false)
	if errors.Is(err, vfs.ErrLocked) {
		return err
	}
	if err == nil {
		_ = lock.Close() // Windows removes nothing that is locked
	}
	return vfs.RemoveAll(fsys, c.Path)
}
