//go:build !unix

package main

// keepOwner has nothing to do where new files take their directory's permissions.
func keepOwner(_, _ string) error { return nil }
