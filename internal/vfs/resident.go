package vfs

// A Paged mapping is loaded in blocks, and accounted for in windows of 64 of them.
const (
	PagedBlock  = 4 << 10
	PagedWindow = 64 * PagedBlock
)

// Paged is a Mapping whose bytes a system call can bring into memory. Linux's are.
type Paged interface {
	// Load waits, in a system call, until the bytes from from up to to are in memory.
	// It gives ErrFault if the disk cannot supply one of them. After any other error,
	// touching them still works.
	Load(from, to int64) error
}
