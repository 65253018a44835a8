// Package dropin tests package raftboltdb against the real raft-boltdb.
package dropin
