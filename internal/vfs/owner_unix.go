//go:build unix

package vfs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// owner says whose new files are.
type owner struct {
	user, group int
	mode        fs.FileMode // of a file
}

// ownerOf returns nil if none of the models can be examined.
func (h *handle) ownerOf(models []string) (o *owner) {
	for _, model := range models {
		st, err := h.status(model, 0)
		if err != nil {
			continue
		}
		if o == nil || st.Uid != 0 || o.user == 0 {
			o = &owner{user: int(st.Uid), group: int(st.Gid)}
		}
		o.mode = privateFile
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			o.mode |= fs.FileMode(st.Mode) & 0o666
		}
	}
	return o
}

// ownerFor returns whose the new file called name is, given what Like has said, which may be nil.
// A directory that is setgid and that its group may write is meant to be shared with that group,
// as a volume with Kubernetes' fsGroup is. What belongs to another group stays as private as it was.
func (h *handle) ownerFor(name string, like *owner) *owner {
	const shared = unix.S_ISGID | unix.S_IWGRP
	dir, err := h.status(filepath.Dir(name), 0)
	if err != nil || dir.Mode&shared != shared {
		return like
	}
	o := *cmp.Or(like, &owner{user: os.Geteuid(), group: int(dir.Gid), mode: privateFile})
	if o.group == int(dir.Gid) {
		o.mode |= 0o060
	}
	return &o
}

// give hands a new file or directory to the owner.
func (o *owner) give(file *os.File) error {
	var st unix.Stat_t
	if err := withDescriptor(file, func(fd int) error { return unix.Fstat(fd, &st) }); err != nil {
		return err
	}
	mode := o.mode
	if int(st.Gid) != o.group {
		if err := file.Chown(-1, o.group); mayNot(err) {
			mode &^= 0o060 // these rights were meant for another group
		} else if err != nil {
			return err
		}
	}
	if mode != privateFile {
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			mode |= mode & 0o444 >> 2 // whoever may read it may search it
			if st.Mode&unix.S_ISGID != 0 {
				mode |= fs.ModeSetgid
			}
		}
		if err := file.Chmod(mode); err != nil && !mayNot(err) {
			return err
		}
	}
	// This comes last, since the process may have no say over the file afterwards.
	if int(st.Uid) != o.user {
		if err := file.Chown(o.user, -1); !mayNot(err) {
			return err
		}
	}
	return nil
}

// mayNot is how an ordinary user is refused, and also root in a container, on a
// network mount or on a file system without owners.
func mayNot(err error) bool { return errors.Is(err, fs.ErrPermission) || lacks(err) }

// openNewDirectory refuses a link that was put in a new directory's place.
const openNewDirectory = openDirectory | unix.O_NOFOLLOW
