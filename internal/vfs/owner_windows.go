package vfs

import "os"

// owner is never set on Windows, where a new file inherits its directory's
// access list.
type owner struct{}

func (*handle) ownerOf(string) *owner { return nil }

func (*handle) ownerFor(string, *owner) *owner { return nil }

func (*owner) give(*os.File) error { return nil }

const openNewDirectory = openDirectory
