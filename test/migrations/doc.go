// Package migrations tests package migrate against the real raft-boltdb.
package migrations
