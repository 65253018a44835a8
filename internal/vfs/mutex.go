package vfs

// FairMutex is a mutex for holding across I/O. Waiters get it in the order in which they
// came, so a long job that takes it again and again starves nobody. Unlike a
// sync.Mutex, it also lets the clock of testing/synctest run while someone waits.
type FairMutex chan struct{}

// NewFairMutex returns a lock that is free.
func NewFairMutex() FairMutex { return make(FairMutex, 1) }

// Lock waits for the lock and takes it.
func (l FairMutex) Lock() { l <- struct{}{} }

// Unlock frees the lock.
func (l FairMutex) Unlock() { <-l }

// TryLock takes the lock if it is free, and reports whether it was.
func (l FairMutex) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}
