// Package offline is what the tools do to a node's files.
package offline
