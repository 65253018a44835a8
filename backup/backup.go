// Package backup backs up a running raft node, and makes a new cluster from a backup.
//
// A backup is one checksummed stream: a snapshot, the unbroken log after it, and the
// application's stable keys. What was encrypted stays so, and neither call needs a key.
// The lowtide command writes, checks and restores the same streams.
//
// Putting a node's old files back would roll its vote back. So a backup is never restored
// as the node that it came from. It becomes the first node of a new cluster, and the
// others join that one empty.
//
// Errors match lowtide.ErrCorrupt, ErrNoSpace and ErrNewerFormat where those apply.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Write writes a backup of a node to w, from the two stores that its raft uses. The backup
// has all that the node had applied when the call began. It blocks no other call, but the
// store frees no space until the log has been copied. After an error, what w has
// received is no backup, and Restore refuses it.
//
// A snapshot of a snapstore.Store is copied as it is stored, compressed or encrypted. That
// of any other store is copied as its Open yields it. If the newest snapshot is damaged, an
// older one serves as long as the log reaches back to it, and the store's Logger is warned.
//
// If the store has a key, nothing plain enters the backup: what the node has not encrypted is
// encrypted on the way. That includes the snapshot of raft's own store, so the restored node
// then needs snapstore, with the same Keys.
//
// The store must have raft's term. The backup records where the snapshots lie if theirs is a
// snapstore.Store or a raft.FileSnapshotStore. Any other's are restored beside the store.
func Write(ctx context.Context, w io.Writer, store *lowtide.Store, snapshots raft.SnapshotStore) error {
	if w == nil || store == nil || snapshots == nil {
		return wrap(errors.New("a writer, a store and a snapshot store are all needed"))
	}
	if own := ondisk.Behind(snapshots); own != nil {
		snapshots = own
	}
	b := offline.BackupOf(ondisk.Of(store), snapshots)
	err := b.Write(ctx, w)
	logger := ondisk.Of(store).Config.Logger
	for _, s := range b.Rejected {
		logger.Warn("a backup passed over a snapshot: take a new one", "id", s.ID, "error", s.Problem)
	}
	if _, own := snapshots.(*snapdir.Store); err == nil && b.EncryptedSnapshot && !own {
		logger.Warn("the log has a key, so the backup's snapshot was encrypted too: " +
			"a node that is restored from it needs snapstore, with the same Keys")
	}
	if errors.Is(err, offline.ErrNoTerm) {
		err = fmt.Errorf("the store %w: if the node keeps that in another store, use WriteFiles", offline.ErrNoTerm)
	}
	return wrap(err)
}

// Files says where a node keeps its data.
type Files struct {
	// Log is the path of the lowtide store that has the log.
	Log string
	// Stable is the path of raft's StableStore, if that is another: a lowtide store, or a
	// raft-boltdb file that no node has open.
	Stable string
	// Snapshots is the directory that snapstore.Open or raft.NewFileSnapshotStore is given.
	Snapshots string
	// Keys encrypts on the way what a node with a key still has in plain. Without, the backup
	// of such a node is refused.
	Keys lowtide.KeyWrapper
}

// WriteFiles is the command's backup. It reads a node's files, whether the node is stopped or
// runs, in this process or another. Unlike Write it may have to start again if the node
// compacts its log meanwhile, and it passes over a damaged snapshot in silence.
func WriteFiles(ctx context.Context, w io.Writer, files Files) error {
	if w == nil || files.Log == "" || files.Snapshots == "" {
		return wrap(errors.New("a writer, Files.Log and Files.Snapshots are all needed"))
	}
	b, err := offline.Files{FS: vfs.OS{}, Path: files.Log, Stable: files.Stable, Snapshots: files.Snapshots}.Backup()
	if err == nil {
		b.Keys = files.Keys
		err = b.Write(ctx, w)
	}
	if errors.Is(err, offline.ErrNoTerm) {
		path := cmp.Or(files.Stable, files.Log)
		err = fmt.Errorf("%s %w: set Files.Stable to the node's StableStore", path, offline.ErrNoTerm)
	}
	return wrap(err)
}

// Authenticate is Verify that also decrypts every entry, every value and the snapshot, which
// proves that keys opens the backup. It gives lowtide.ErrWrongKey if it does not.
func Authenticate(ctx context.Context, r io.Reader, keys lowtide.KeyWrapper) error {
	if r == nil || keys == nil {
		return wrap(errors.New("a reader and keys are both needed"))
	}
	_, proof, err := offline.AuthenticateBackup(ctx, r, keys)
	if err == nil && proof.Fails() {
		err = errs.Corruptf("", 0, "%s", proof.Failed[0])
	}
	return wrap(err)
}

// Verify reads the backup in r to its end, and checks all of it.
func Verify(ctx context.Context, r io.Reader) error {
	if r == nil {
		return wrap(errors.New("a reader is needed"))
	}
	_, err := offline.VerifyBackup(ctx, r)
	return wrap(err)
}

// RestoreOptions says what node Restore makes.
type RestoreOptions struct {
	// Servers are the members of the new cluster, and are required. Exactly one is a
	// voter, and the restored node must start with that ID.
	Servers []raft.Server
	// ToIndex drops the entries after it, and ToTime those that the node stored after it.
	// At most one may be set. Neither can go back beyond the backup's snapshot, and the
	// error then says how far is possible.
	ToIndex uint64
	ToTime  time.Time
}

// Restore checks the backup in r, and makes the first node of a new cluster from it:
// its files have the names under dir that the old node's had under their common parent,
// which for most are dir/raft.db and dir/snapshots.
// It makes dir if need be, and refuses one that holds a node. The files go to dir's owner.
//
// The node starts as any other does, and elects itself. It commits every entry that was
// restored, also one that the old cluster had not committed yet.
//
// After an error nothing is left behind. After a crash the node is either whole or does
// not open, and Restore can be called again.
func Restore(ctx context.Context, r io.Reader, dir string, opts RestoreOptions) error {
	if r == nil {
		return wrap(errors.New("a reader is needed"))
	}
	target := offline.Target{Members: raft.Configuration{Servers: opts.Servers}, ToIndex: opts.ToIndex, ToTime: opts.ToTime}
	_, err := offline.Restore(ctx, vfs.OS{}, r, dir, target)
	return wrap(err)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("backup: %w", err)
}
