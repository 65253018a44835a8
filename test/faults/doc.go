// Package faults holds the tests that put a store through what has broken other
// logs: failed writes, power cuts, damage, full disks, SIGKILL and bad input.
//
// Most run on a simulated disk. Those that need the kernel run in a child
// process, and are skipped with a reason where they lack the privilege.
//
// The ordinary run flips a sample of the zero padding in a store's files. This
// flips every byte:
//
//	go test ./test/faults -run FlippedByte -every-byte
package faults
