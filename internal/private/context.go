package private

import (
	"context"

	"github.com/lowtide/lowtide/internal/vfs"
)

type fsKey struct{}

// WithFS returns a context that carries fsys. It is how a test puts a disk of its own under
// package migrate, whose functions take no Env.
func WithFS(ctx context.Context, fsys vfs.FS) context.Context {
	return context.WithValue(ctx, fsKey{}, fsys)
}

// FS returns the file system that ctx carries, or else the real one.
func FS(ctx context.Context) vfs.FS {
	if fsys, ok := ctx.Value(fsKey{}).(vfs.FS); ok {
		return fsys
	}
	return vfs.OS{}
}
