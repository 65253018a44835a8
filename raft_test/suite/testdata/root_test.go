//go:build unix

package raft_test

import (
	"os"
	"syscall"
)

// Root passes every permission check, so a test that expects to be refused has
// to run as another user.
func init() {
	const nobody = 65534
	if os.Getenv("SUITE_UNPRIVILEGED") == "" || os.Geteuid() != 0 {
		return
	}
	if err := os.Chown(os.TempDir(), nobody, -1); err != nil {
		panic(err)
	}
	if err := syscall.Setuid(nobody); err != nil {
		panic(err)
	}
}
