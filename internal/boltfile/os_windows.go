package boltfile

import "os"

// Bolt's own lock is enough here: Windows renames no file that is open elsewhere.
func lock(*os.File, bool) error { return nil }

func unlock(*os.File) {}
