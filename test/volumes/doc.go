// Package volumes tests lowtide on the real kernel, in the situations that
// operators put a store in: renamed and removed directories, links, other users,
// network mounts, and file systems that lack something. Where raft-boltdb gets a
// case right, the same test runs on it as the control.
//
// The tests are built for Linux on amd64 and arm64, since go-fuse does not compile
// for 386. Most need root, and skip with a reason without it.
package volumes
